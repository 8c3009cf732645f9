import datetime
import random
import zoneinfo
from collections import Counter, OrderedDict, deque
from pathlib import Path, PurePath

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_same, raises, values
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from safetensors.torch import save_file

import slabwise as sw
import slabwise.torch

ZONES = st.sampled_from([None, datetime.UTC, datetime.timezone(datetime.timedelta(hours=-3))])
TEXT = st.text(st.characters(exclude_categories=()) | st.sampled_from("/.\0~0"), max_size=4)
KEYS = TEXT | st.integers() | st.none() | st.booleans() | st.floats(allow_nan=False) | st.binary(max_size=2)
KEYS |= st.tuples(st.integers(0, 3), TEXT)
LEAVES = KEYS | st.floats() | st.complex_numbers() | st.binary().map(bytearray) | st.builds(range, st.integers(0, 9))
LEAVES |= st.datetimes(timezones=ZONES) | st.dates() | st.times(timezones=ZONES) | st.timedeltas()
LEAVES |= st.builds(Path, st.text("ab/é.")) | st.builds(PurePath, st.text("a/")) | st.sets(KEYS, max_size=3)
LEAVES |= npst.arrays(
    st.sampled_from(["?", ">i2", "f4", "M8[s]"]), npst.array_shapes(min_dims=0, min_side=0, max_side=2)
)
LEAVES |= st.integers(0, 9).map(np.float32) | st.lists(st.lists(st.integers(), min_size=2, max_size=2)) | st.lists(TEXT)
LEAVES |= st.builds(deque, st.lists(st.floats()), st.none() | st.integers(0, 3)) | st.lists(st.binary(max_size=2))
NESTED = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(KEYS, inner, max_size=3)
        | st.dictionaries(KEYS, inner, max_size=3).map(OrderedDict)
    ),
    max_leaves=8,
)


def spelled(value):
    """Equal only for equal values of equal types."""
    if isinstance(value, dict):
        return type(value), [(spelled(key), spelled(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | set | frozenset):
        return type(value), (list if isinstance(value, list | tuple) else sorted)(map(repr, map(spelled, value)))
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.reshape(-1).view(torch.uint8).tolist()
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype.str, value.shape, value.tobytes()
    return type(value), value.isoformat() if isinstance(value, datetime.datetime | datetime.time) else repr(value)


@given(NESTED)
def test_nested_values_come_back_with_their_types(tmp_path_factory, value):
    path = tmp_path_factory.mktemp("nested") / "state.h5"
    with sw.open(path, "w") as file:
        file.write("asked", value, exact=True)
        file.write("implied", {"value": value, "nothing": None})
    assert spelled(sw.load(path, "asked")) == spelled(sw.load(path, "implied")["value"]) == spelled(value)


def test_plain_data_stays_plain(path):
    sw.save(path, "/", {"step": 3, "loss": [0.5, 1], "text": b"scan", "binary": b"a\0b", "latin": b"\xe9"})
    loaded = sw.load(path)
    assert_same(loaded["step"], np.int64(3)), assert_same(loaded["loss"], np.array([0.5, 1]))
    assert_same(loaded["binary"], np.array([97, 0, 98], "u1"))
    assert (loaded["text"], loaded["latin"]) == ("scan", b"\xe9")
    sw.save(other := path.with_name("other.h5"), "/", {"a/shape": (2, 3), "a/steps": range(2)})
    assert spelled(sw.load(other)) == spelled({"a": {"shape": (2, 3), "steps": np.arange(2)}})
    sw.save(path.with_name("cut.h5"), "x", [b"a", b"b\0"])
    assert sw.load(path.with_name("cut.h5"), "x") == [b"a", b"b\0"]
    with h5py.File(path) as file:
        assert [name for name in file if file[name].attrs] == ["latin"]


class Training:
    def __init__(self, data, seed):
        torch.manual_seed(seed), random.seed(seed), np.random.seed(seed)
        layers = torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1)
        self.model, self.noise = torch.nn.Sequential(*layers), np.random.default_rng(seed)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.01, betas=(0.8, 0.99))
        self.scheduler = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [3, 9], 0.5)
        self.loader = slabwise.torch.Loader({"x": sw.dataset(data)}, batch_size=4, seed=1)
        self.parts = {name: getattr(self, name) for name in ("model", "optimizer", "scheduler", "loader")}

    def run(self, steps):
        while steps:
            for batch in self.loader:
                shift = random.random() + np.random.rand() + self.noise.random()
                self.optimizer.zero_grad()
                (self.model(batch["x"]) - shift).square().mean().backward()
                self.optimizer.step(), self.scheduler.step()
                if not (steps := steps - 1):
                    return self.state()
        return None

    def state(self):
        generators = torch.get_rng_state(), random.getstate(), np.random.get_state(), self.noise.bit_generator.state
        return {name: part.state_dict() for name, part in self.parts.items()} | {"rng": generators}

    def restore(self, state):
        for name, part in self.parts.items():
            part.load_state_dict(state[name])
        for_torch, for_python, for_numpy, self.noise.bit_generator.state = state["rng"]
        torch.set_rng_state(for_torch), random.setstate(for_python), np.random.set_state(for_numpy)


def test_a_run_that_is_stopped_and_resumed_ends_as_an_unbroken_one(tmp_path, path):
    np.save(data := tmp_path / "x.npy", np.random.default_rng(0).random((20, 4), "f4"))
    unbroken = spelled(Training(data, 0).run(12))
    sw.save(path, "last", Training(data, 0).run(2), overwrite="all")
    sw.save(path, "last", state := Training(data, 0).run(7), overwrite="all")
    assert spelled(slabwise.torch.load(path, "last")) == spelled(state)
    resumed = Training(data, 99)
    resumed.restore(slabwise.torch.load(path, "last"))
    assert spelled(resumed.run(5)) == unbroken


def test_tensors_come_back_as_tensors_on_any_device(path):
    kinds = torch.bfloat16, torch.float16, torch.bool, torch.uint16, torch.complex64
    state = {"tensors": [torch.arange(6).reshape(2, 3).to(kind) for kind in kinds], "array": np.ones(2), "no": None}
    state |= {"step": torch.tensor(2.5, dtype=torch.bfloat16), "empty": torch.zeros(0, 3)}
    sw.save(path, "/", state)
    assert spelled(slabwise.torch.load(path)) == spelled(state)
    assert (slabwise.torch.load(path, "tensors/0", device="meta").device.type, sw.load(path, "step")) == ("meta", 2.5)
    with raises(ValueError, "device 'abacus'"):
        slabwise.torch.load(path, device="abacus")


def test_a_list_is_replaced_whole_and_so_is_a_group_if_asked(path):
    sw.save(path, "run", {"history": [{"a": 1}, {"a": 2}], "best": None, "old": 1}, attrs={"seed": 1})
    with raises(ValueError, "/run/history exists"):
        sw.save(path, "run", {"history": [{"b": 3}]})
    sw.save(path, "run", {"history": [{"b": 3}], "best": {"loss": 0.5}}, overwrite=True)
    assert sw.load(path, "run") == {"history": [{"b": 3}], "best": {"loss": 0.5}, "old": 1}
    sw.save(path, "run", {"new": 2}, overwrite="all")
    assert sw.load(path) == {"run": {"new": 2}} and not sw.open(path)["run"].attrs
    sw.save(path, "/", [None, "a"], overwrite="all")
    assert sw.load(path) == [None, "a"]
    sw.save(path, "/", {"x": 1}, overwrite="all")
    assert sw.load(path) == {"x": 1}
    with raises(ValueError, "'all'"):
        sw.save(path, "x", 1, overwrite="yes")


def test_a_file_with_only_one_checkpoint_is_replaced_without_the_journal(path):
    sw.save(path, "run/last", {"w": values((9999,))})
    inode, before = path.stat().st_ino, path.read_bytes()
    with raises(TypeError, "/run/last/bad"):
        sw.save(path, "run/last", {"bad": print}, overwrite="all")
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]
    sw.save(path, "run/last", {"v": sw.dataset(path).lazy[:3]}, overwrite="all")
    assert path.stat().st_ino != inode and path.stat().st_size < len(before) / 4
    assert_same(sw.load(path, "run/last/v"), values((9999,))[:3])
    sw.save(path, "run", {}, attrs={"kept": 1})
    sw.save(path, "run/last", {"u": 1}, overwrite="all")
    assert (sw.load(path), sw.open(path)["run"].attrs["kept"]) == ({"run": {"last": {"u": 1}}}, 1)


VERSION_1 = {
    "list": ("v1:list", None, [[1, 2], [3, 4]], [[1, 2], [3, 4]]),
    "tuple": ("v1:tuple", None, [0.9, 0.99], (0.9, 0.99)),
    "set": ("v1:frozenset", None, [1], frozenset([1])),
    "7": ("v1:number", "7", 2, 2),
    "a_b": ("v1:none", '"a/b"', h5py.Empty("u1"), None),
    "pair": ("v1:int", '[null, {"bytes": "ff"}]', "-0x10000000000000000", -(2**64)),
    "str": ("v1:str", None, np.array([97, 0], "u1"), "a\0"),
    "bytes": ("v1:bytes", None, "ab", b"ab"),
    "zero": ("v1:ndarray", None, 1.5, np.array(1.5)),
    "tensor": ("v1:tensor", None, [1, 2], torch.tensor([1, 2])),
    "range": ("v1:range", None, [1, 9, 2], range(1, 9, 2)),
    "path": ("v1:path", None, "runs/a", Path("runs/a")),
    "date": ("v1:date", None, "2024-02-29", datetime.date(2024, 2, 29)),
    "span": ("v1:timedelta", None, [1, 2, 3], datetime.timedelta(1, 2, 3)),
    "moment": (
        "v1:datetime",
        None,
        "2024-10-27T02:30:00+01:00[Europe/Paris]",
        datetime.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")),
    ),
}


def test_version_1_stays_readable_and_is_what_we_write(path):
    with h5py.File(path, "w", track_order=True) as file:
        for name, (marker, key, stored, _) in VERSION_1.items():
            file[name] = stored
            file[name].attrs.update({"slabwise_type": marker} | ({"slabwise_key": key} if key else {}))
        file.update({"steps/1": "b", "steps/0/x": np.float32(1)})
        file["steps"].attrs["slabwise_type"], file["steps/0"].attrs["slabwise_type"] = "v1:tuple", "v1:counter"
    keys = {"7": 7, "a_b": "a/b", "pair": (None, b"\xff")}
    expected = {keys.get(name, name): row[-1] for name, row in VERSION_1.items()}
    expected["steps"] = (Counter(x=np.float32(1)), "b")
    assert spelled(slabwise.torch.load(path)) == spelled(expected)
    sw.save(ours := path.with_name("ours.h5"), "/", expected)
    with h5py.File(ours) as file:
        written = [(each.attrs["slabwise_type"], each.attrs.get("slabwise_key")) for each in file.values()]
    assert written[:-1] == [(marker.encode(), key and key.encode()) for marker, key, *_ in VERSION_1.values()]


@pytest.mark.parametrize("fold", [0, 1])
@pytest.mark.parametrize("zone", [None, zoneinfo.ZoneInfo("Europe/Paris")])
def test_a_time_in_a_repeated_hour_keeps_its_fold_and_zone(path, fold, zone):
    moment = datetime.datetime(2024, 10, 27, 2, 30, fold=fold, tzinfo=zone)
    sw.save(path, "/", state := {"moment": moment, "time": moment.timetz()})
    assert repr(sw.load(path)) == repr(state)  # equality ignores both


@pytest.mark.parametrize(
    ("attrs", "cause"),
    [
        ({"slabwise_type": "v2:list"}, "Upgrade"),
        ({"slabwise_type": "v1:os.system"}, "Upgrade"),
        ({"slabwise_type": "v1:date"}, "holds none"),
        ({"slabwise_type": "v1:dataframe"}, "/x"),
        ({"slabwise_key": "[" * 5000}, "damaged"),
    ],
)
def test_a_marker_that_makes_no_sense(path, attrs, cause):
    sw.save(path, "x", [1, 2], attrs=attrs)
    with raises(OSError, "scan.h5", cause):
        sw.load(path)


def test_an_error_is_short_however_large_the_value(path):
    deep = cycle = []
    cycle += [cycle, cycle]
    for value in ({"k" * 10**5: object()}, {"a": [*range(10**4), print]}, deep, np.array([{"a": "b" * 10**6}])):
        with pytest.raises(sw.Error) as caught:
            sw.save(path, "x", value)
        assert len(str(caught.value)) < 1500 and not path.exists()


def test_tables_keep_their_columns_and_index(path):
    times = pd.date_range("2024-03-30", periods=3, tz="Europe/Paris")
    table = pd.DataFrame({"a/b": values((3,), "u1"), "name": ["x", "é", "z"], 3: [0.5, np.nan, 1], "when": times})
    table = table.assign(kind=pd.Categorical(["p", None, "q"], ["q", "p", "r"], True), count=pd.array([1, None, 3]))
    table["note"], table["index"] = ["a", None, "c"], times.tz_localize(None)
    forms = {"plain": table, "indexed": table.set_index(["name", "when"]), "none": table.iloc[:0, :1]}
    sw.save(path, "/", forms | {"twice": table[["name", "name"]], "series": table.set_index("name")[3], "n": 1})
    loaded = sw.load(path)
    for name, form in (forms | {"twice": table[["name", "name"]]}).items():
        pd.testing.assert_frame_equal(loaded[name], form, check_column_type=False)
    pd.testing.assert_series_equal(loaded["series"], table.set_index("name")[3])
    assert sw.dataset(path, "plain/name").asstr()[1] == "é"
    with sw.open(path, "a") as file:
        file.append("log", table[["name", "index"]]), file.append("log", table[["index", "name"]])
    assert sw.load(path, "log")["name"].tolist() == ["x", "é", "z"] * 2


def test_a_list_of_tensors_in_plain_data(path):
    averages = [torch.ones(2), torch.zeros(2)]
    sw.save(path, "run", {"ema": averages, "step": 3})
    loaded = slabwise.torch.load(path, "run")["ema"]
    assert type(loaded) is list and all(map(torch.equal, loaded, averages))
    np.testing.assert_array_equal(sw.load(path, "run")["ema"], np.array([[1, 1], [0, 0]], "f4"), strict=True)


@pytest.mark.parametrize("name", ["run.h5", "run.zarr"])
@pytest.mark.parametrize("exact", [False, True])
def test_a_state_dict_keeps_the_versions_of_its_modules(tmp_path, name, exact):
    state = torch.nn.Sequential(torch.nn.BatchNorm1d(2)).state_dict()
    sw.save(tmp_path / name, "last", {"model": state}, exact=exact)
    for load in (sw.load, slabwise.torch.load):
        loaded = load(tmp_path / name, "last")["model"]
        assert list(loaded) == list(state) or name.endswith(".zarr")
        assert loaded._metadata == state._metadata and loaded._metadata["0"] == {"version": 2}
    state._metadata["0"]["hook"] = print
    with raises(TypeError, "/bad", "_metadata"):
        sw.save(tmp_path / name, "bad", state)


@pytest.mark.parametrize("name", ["run.h5", "run.zarr"])
@pytest.mark.parametrize("kind", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_every_8_bit_float_comes_back(tmp_path, name, kind):
    bits = torch.arange(256, dtype=torch.uint8)
    sw.save(tmp_path / name, "w", bits.view(dtype := getattr(torch, f"float8_{kind}")), compression="zstd")
    sw.save(tmp_path / "copy.h5", "w", sw.dataset(tmp_path / name, "w"))
    for path in (tmp_path / name, tmp_path / "copy.h5"):
        loaded = slabwise.torch.load(path, "w")
        assert loaded.dtype == dtype and loaded.view(torch.uint8).equal(bits)
        np.testing.assert_array_equal(sw.dataset(path, "w").lazy[...].read(dtype="f4"), loaded.float())
    with sw.open(tmp_path / "copy.h5", "a") as file:
        file.append("w", file["w"][:3])
        assert file["w"][256:].view("u1").tolist() == [0, 1, 2]


def test_safetensors_load_as_tensors_on_the_device(tmp_path):
    state = {"w": torch.ones(3, dtype=torch.bfloat16), "q": torch.ones(2).to(torch.float8_e4m3fn), "n": torch.tensor(2)}
    save_file(state, path := tmp_path / "m.safetensors")
    for device in ("cpu", "meta"):
        loaded = slabwise.torch.load(path, device=device)
        assert {name: (each.dtype, each.device.type) for name, each in loaded.items()} == {
            name: (each.dtype, device) for name, each in state.items()
        }
    assert slabwise.torch.load(path, "w").equal(state["w"]) and isinstance(sw.load(path, "w"), np.ndarray)
