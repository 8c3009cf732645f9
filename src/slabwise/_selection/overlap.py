"""Intersecting and composing strided ranges."""

from __future__ import annotations

import math


def overlap(wanted: range, box: range) -> tuple[slice, range]:
    """The places in `wanted` of the indices that an ascending `box` has too, and their places in that box."""
    common = math.gcd(wanted.step, box.step)
    period, distance = box.step // common, box.start - wanted.start
    if distance % common:
        return slice(0, 0, 1), range(0)
    near, far = (box[0], box[-1]) if wanted.step > 0 else (box[-1], box[0])
    first = max(0, -((wanted.start - near) // wanted.step))
    stop = min(len(wanted), (far - wanted.start) // wanted.step + 1)
    first += (distance // common * pow(wanted.step // common, -1, period) - first) % period
    count = len(range(first, stop, period))
    if not count:
        return slice(0, 0, 1), range(0)
    start, step = (wanted[first] - box.start) // box.step, wanted.step // common
    return slice(first, first + (count - 1) * period + 1, period if count > 1 else 1), range(
        start, start + count * step, step
    )


def at_places(box: range, places: range) -> range:
    """`box[places]`, for places in either direction."""
    start, step = box.start + places.start * box.step, places.step * box.step
    return range(start, start + len(places) * step, step)
