"""Small random changes to bytes, text and JSON values."""

import copy

_EDGES = sorted({2**bits + step for bits in (0, 1, 3, 5, 7, 8, 15, 16, 24, 31, 32, 62, 63, 64) for step in (-1, 0, 1)})
_ODD_VALUES = [None, True, False, "", "chunks", "fixed", 1.0, -0.5, float("nan"), [], {}, [1, 2], {"x": None}, 10**5000]


def _how_many(rng):
    return rng.choice([1, 1, 1, 2, 2, 3, 6])


def change_bytes(rng, data, start, stop, *, addresses=()):
    """In place and within the range. Half the changes fall near its start, where the counts and sizes are."""
    for _ in range(_how_many(rng)):
        at = rng.randrange(start, min(stop, start + 48) if rng.random() < 0.5 else stop)
        width, order = rng.choice([1, 1, 2, 4, 4, 8, 8]), rng.choice(["little"] * 3 + ["big"])
        if rng.random() < 0.5:
            at -= (at - start) % width
        width = min(width, stop - at)
        old, other = int.from_bytes(data[at : at + width], order), rng.randrange(start, stop)
        choices = [
            old ^ 1 << rng.randrange(8 * width),
            old + rng.randint(-9, 9),
            rng.choice(_EDGES),
            rng.choice([0, -1, 2 * old, old // 2, len(data)]),
            rng.getrandbits(64),
            int.from_bytes(data[other : other + width], order),
        ]
        data[at : at + width] = (rng.choice(choices) % 256**width).to_bytes(width, order)
    if addresses and rng.random() < 0.15:  # a pointer to one node now leads to another, or to its own
        at = data.find(rng.choice(addresses).to_bytes(8, "little"), start, stop)
        if at >= 0:
            data[at : at + 8] = rng.choice([start, *addresses]).to_bytes(8, "little")


def change_length(rng, data):
    at, count = rng.randrange(len(data)), rng.choice([1, 2, 4, 8, 64])
    return rng.choice([data[:at], data[:at] + data[at + count :], data[: at + count] + data[at:], data + data[:count]])


def change_text(rng, text, words):
    for _ in range(_how_many(rng)):
        at = rng.randint(0, len(text))
        new = rng.choice(
            ["", rng.choice(words), rng.choice(words), str(rng.choice(_EDGES)), chr(rng.randrange(256)), text[at:][:9]]
        )
        repeats = rng.choice([40, 3000]) if rng.random() < 0.03 else 1
        text = text[:at] + new * repeats + text[at + rng.choice([0, 0, 1, 1, 2, 5]) :]
    return text


def change_json(rng, value):
    """A copy in which some members, at any depth, are replaced, renamed or gone."""
    holder = [copy.deepcopy(value)]
    for _ in range(_how_many(rng)):
        parent, key = holder, 0
        while isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.95:
            parent = parent[key]
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        old, turn = parent[key], rng.random()
        if turn < 0.1 and parent is not holder:
            del parent[key]
            if isinstance(parent, dict):
                parent[rng.choice(["other", 1, None])] = old
        elif turn < 0.7 and type(old) is int:
            parent[key] = rng.choice([old + rng.randint(-9, 9), rng.choice(_EDGES), -rng.choice(_EDGES)])
        else:
            parent[key] = copy.deepcopy(rng.choice(_ODD_VALUES))
    return holder[0]
