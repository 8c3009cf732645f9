"""The docstrings, and the site that is built from them."""

import builtins
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import slabwise as sw
import slabwise.torch

MODULES = ["", ".torch", ".mediapipe.mediapipe", ".mediapipe.fn", ".mediapipe.media_types"]
# Users get these from other calls, and never import them.
RETURNED = [
    "_joins.files.Files",
    "_api.attributes.Attributes",
    "_api.named.Datatype",
    "_api.sparse.SparseDataset",
    "_arrays.explain.Explanation",
    "_arrow.column.Column",
    "_devices.device.Stats",
    "_formats.node.Link",
    "_loader.epoch.Batch",
    "_loader.windows.Windows",
    "_viewer.notebook.Viewer",
    "mediapipe.mediapipe._Tensor",
    "torch._Batch",
]
CONSTRUCTED = ("accelerate_h5py", "config", "Loader", "MediaPipe", "Crop", "MemCpy", "ReadNumpyDatasetFromDir")


def public_names():
    tops = [f"slabwise{each}.{name}" for each in MODULES for name in importlib.import_module(f"slabwise{each}").__all__]
    for path in [*tops, *(f"slabwise.{name}" for name in RETURNED)]:
        module, _, name = path.rpartition(".")
        yield path, (thing := getattr(importlib.import_module(module), name))
        for base in thing.__mro__[::-1] if inspect.isclass(thing) else ():
            for member, value in vars(base).items() if base.__module__.startswith("slabwise") else ():
                value = getattr(value, "__func__", value)
                if not member.startswith("_") and (inspect.isfunction(value) or isinstance(value, property)):
                    yield f"{path}.{member}", value


PUBLIC = dict(public_names())


def test_every_public_name_has_a_docstring_that_names_its_arguments():
    assert {"slabwise.Dataset.attrs", "slabwise.RecordBatch.from_arrow", "slabwise.torch.load"} <= PUBLIC.keys()
    for path, thing in PUBLIC.items():
        assert thing.__doc__, path
        if inspect.isfunction(thing) or path.endswith(CONSTRUCTED):
            wanted = inspect.signature(thing).parameters.keys() - {"self", "cls"}
        else:
            wanted = {name for name in inspect.get_annotations(thing) if name[0] != "_"} if callable(thing) else set()
        listed = set(re.findall(r"^ +\**([a-z]\w*): ", inspect.getdoc(thing), re.MULTILINE))
        assert listed <= wanted, path
        assert wanted <= listed | set(re.findall(r"`(\w+)`", thing.__doc__)), path


def test_the_site_builds_without_a_warning_and_has_every_public_name(tmp_path):
    docs = Path(__file__).parents[1] / "docs"
    subprocess.run([sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", docs, tmp_path], check=True)
    anchors = set(re.findall(r'id="(slabwise[\w.]+)"', (tmp_path / "reference.html").read_text(encoding="utf-8")))
    shown = [thing for path, thing in PUBLIC.items() if path in anchors]  # an inherited member is shown once
    assert [path for path, thing in PUBLIC.items() if thing not in shown] == []


# For each public name, wrong calls with the error that its docstring must list.
WRONG_CALLS = {
    "accelerate_h5py": {"sw.accelerate_h5py(min_bytes='lots')": "ValueError"},
    "config": {"sw.config(memory='lots')": "ValueError", "sw.config(threads=1.5)": "TypeError"},
    "open": {
        "sw.open('no.h5')": "FileNotFoundError",
        "sw.open('r.h5', 'x')": "FileExistsError",
        "sw.open('http://127.0.0.1/a.h5', 'w')": "PermissionError",
        "sw.open('text')": "OSError",
        "sw.open('a.npz', 'w')": "ValueError",
    },
    "dataset": {
        "sw.dataset('r.h5', 'no')": "KeyError",
        "sw.dataset('r.h5', '/')": "TypeError",
        "sw.dataset('r.h5')": "ValueError",
    },
    "raw": {"sw.raw('text', 'u2')": "ValueError", "sw.raw('text', object)": "TypeError"},
    "load": {"sw.load('r.h5', 'no')": "KeyError"},
    "save": {
        "sw.save('r.h5', 'x', 1)": "ValueError",
        "sw.save('r.h5', 'y', object())": "TypeError",
        "sw.save('text', 'y', 1)": "OSError",
    },
    "view": {"sw.view(object())": "TypeError", "sw.view('no.h5')": "OSError", "sw.view(d, port=-1)": "ValueError"},
    "files": {"sw.files('.', '*.no')": "FileNotFoundError", "sw.files(['r.h5'], '*')": "ValueError"},
    "concat": {"sw.concat([d, d.lazy[:, :1]])": "ValueError", "sw.concat([1])": "TypeError"},
    "windows": {"sw.windows(d, 9)": "ValueError", "sw.windows('r.h5', 1)": "TypeError"},
    "File.commit": {"sw.open('r.h5').commit()": "PermissionError"},
    "Group.getlink": {"f.getlink('no')": "KeyError"},
    "Group.write": {"f.write('y', 300, dtype='u1')": "ValueError", "f.write('y', object())": "TypeError"},
    "Group.append": {"f.append('x', [1])": "ValueError", "f.append('x', d, dtype='f4')": "TypeError"},
    "Group.create": {"f.create('y', 3, 'u1', fill_value=-1)": "ValueError", "f.create('y', 3, 'no')": "TypeError"},
    "Group.link": {"f.link('y', 'no', hard=True)": "KeyError", "f.link('y', d)": "ValueError"},
    "Group.copy": {"f.copy('no', 'y')": "KeyError", "f.copy(3)": "TypeError", "f.copy(d)": "ValueError"},
    "Group.move": {"f.move('no', 'y')": "KeyError", "f.move('x', 's')": "ValueError"},
    "Dataset.asstr": {"d.asstr()": "TypeError", "s.asstr('no')": "ValueError"},
    "Dataset.resize": {
        "d.resize(3, axis=0)": "PermissionError",
        "f['x'].resize(3, axis=5)": "ValueError",
        "f['s'].resize(3)": "TypeError",
    },
    "Dataset.follow": {"s.follow()": "TypeError", "d.follow(timeout=-1)": "ValueError"},
    "View.transpose": {"v.transpose(0, 0)": "ValueError"},
    "View.read": {"v.read(dtype='i1')": "ValueError", "v.read(out=[])": "TypeError"},
    "View.min": {"v.min(5)": "ValueError", "v[:0].min()": "ValueError", "s.lazy[...].min()": "TypeError"},
    "View.histogram": {"v.histogram(range=(2, 1))": "ValueError", "s.lazy[...].histogram()": "TypeError"},
    "View.blocks": {"v.blocks(max_bytes=0)": "ValueError"},
    "View.to_dask": {"v.to_dask((1, 1, 1))": "ValueError", "f['x'].to_dask()": "ValueError"},
    "Loader": {
        "sw.Loader({'a': d, 'b': v[:1]})": "ValueError",
        "sw.Loader([d])": "TypeError",
        "sw.Loader({'a': d}, indices=[9])": "IndexError",
    },
    "Loader.set_epoch": {"sw.Loader({'a': d}).set_epoch(-1)": "ValueError"},
    "Loader.load_state_dict": {"sw.Loader({'a': d}).load_state_dict({})": "ValueError"},
    "torch.load": {"sw.torch.load('r.h5', device='no')": "ValueError"},
    "device": {"sw.device('no')": "ValueError"},
    "asarray": {"sw.asarray([[1], [1, 2]])": "ValueError", "sw.asarray([None])": "TypeError"},
    "empty": {
        "sw.empty(-1, 'u1')": "ValueError",
        "sw.empty(1, 'O')": "TypeError",
        "sw.empty(2**70, 'u1')": "MemoryError",
    },
    "Array.to": {"sw.asarray(d).to('no')": "ValueError"},
    "Array.copy_to": {"sw.asarray(d).copy_to(np.ones(1))": "ValueError", "sw.asarray(d).copy_to([])": "TypeError"},
    "RecordBatch.from_arrow": {"sw.RecordBatch.from_arrow({})": "TypeError"},
    "RecordBatch.column": {"b.column('no')": "KeyError", "b.column(1)": "IndexError"},
    "RecordBatch.slice": {"b.slice(-1)": "IndexError", "b.slice(0, -1)": "ValueError"},
    "read_record_batch": {
        "sw.read_record_batch(np.ones(3), b.schema)": "TypeError",
        "sw.read_record_batch(b.schema.serialize(), b.schema)": "ValueError",
        "sw.read_record_batch(b.to_arrow().serialize()[:20], b.schema)": "OSError",
    },
}


def test_wrong_calls_raise_what_the_docstrings_say(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text").write_text("odd")
    for name in ("r.h5", "w.h5"):
        sw.save(name, "/", {"x": np.full((2, 3), 300), "s": "text"})
    with sw.open("w.h5", "a") as f:
        d, s, b = (
            sw.dataset("r.h5", "x"),
            sw.dataset("r.h5", "s"),
            sw.RecordBatch.from_arrow(pa.record_batch({"x": [1]})),
        )
        names = {"sw": slabwise, "np": np, "f": f, "d": d, "v": d.lazy[...], "s": s, "b": b}
        for path, calls in WRONG_CALLS.items():
            for call, error in calls.items():
                assert f" {error}: " in PUBLIC[f"slabwise.{path}"].__doc__, call
                with pytest.raises(sw.Error) as caught:
                    eval(call, names)
                    pytest.fail(f"{call} raised nothing")
                assert isinstance(caught.value, getattr(builtins, error)), call
