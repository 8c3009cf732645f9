"""A reference is an address, so it must never come to lead to something else."""

import h5py
import numpy as np
import pytest
from helpers import assert_same, raises

import slabwise as sw

HOLDERS = ["dataset", "attribute", "region", "record", "ragged"]


def write_referred(path, holder):
    with h5py.File(path, "w") as file:
        data, file["other"] = file.create_dataset("g/a", data=np.arange(4)), np.arange(3)
        if holder == "attribute":
            file.attrs["held"] = data.ref
        elif holder == "region":
            file["held"] = np.array([data.regionref[:]], h5py.regionref_dtype)
        elif holder == "record":
            file["held"] = np.array([(1, data.ref)], [("n", "i4"), ("to", h5py.ref_dtype)])
        elif holder == "ragged":
            file.create_dataset("held", (1,), h5py.vlen_dtype(h5py.ref_dtype))[0] = np.array([data.ref], h5py.ref_dtype)
        else:
            file["held"] = np.array([data.ref], h5py.ref_dtype)


def referent(file, holder):
    held = file.attrs["held"] if holder == "attribute" else file["held"][0]
    return file[held["to"] if holder == "record" else held[0] if holder == "ragged" else held]


@pytest.mark.parametrize("holder", HOLDERS)
def test_what_a_reference_leads_to_is_not_written_anew(path, holder):
    write_referred(path, holder)
    with sw.open(path, "a") as file:
        for change in (
            lambda: file.append("g/a", [4]),
            lambda: file["g/a"].resize(9, 0),
            lambda: file.write("g/a", [9], overwrite=True),
        ):
            with raises(ValueError, "/g/a", "a reference in /"):
                change()
        file.append("other", [3])
        file["g/a"][0] = 7
    with h5py.File(path) as file:
        assert referent(file, holder).name == "/g/a" and file["g/a"][:].tolist() == [7, 1, 2, 3]
        assert_same(file["other"][:], np.arange(4))


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("removal", ["del", "del group", "all"])
def test_a_reference_to_what_was_removed_leads_to_nothing_else(path, holder, removal):
    write_referred(path, holder)
    with sw.open(path, "a") as file:
        if removal == "all":
            file.write("g/a", np.full(4, 99), overwrite="all")
        else:
            del file["g/a" if removal == "del" else "g"]
        for number in range(4):
            file.write(f"new{number}", np.full(4, 99))
    with h5py.File(path) as file:
        assert_same(referent(file, holder)[:], np.arange(4))


def test_a_dataset_can_grow_once_its_references_are_gone_but_not_once_they_are_copied_in(path, tmp_path):
    write_referred(source := tmp_path / "source.h5", "dataset")
    with sw.open(path, "w") as file:
        file["scrap"] = 1
        del file["scrap"]
        file.copy(sw.open(source), "copy")
        with raises(ValueError, "a reference in /copy/held"):
            file.append("copy/g/a", [4])
        del file["copy/held"]
        file.append("copy/g/a", [4])
    assert_same(sw.load(path, "copy/g/a"), np.arange(5))


@pytest.mark.parametrize("holder", ["dataset", "region", "record", "ragged"])
def test_a_copy_that_would_lose_a_reference_is_refused_before_it_begins(path, tmp_path, holder):
    write_referred(source := tmp_path / "source.h5", holder)
    with sw.open(path, "w") as file:
        file["kept"] = 1
        with raises(ValueError, "refers to /g/a", "skip_unsupported=True"):
            file.copy(sw.dataset(source, "held"))
        assert list(file) == ["kept"]
        with pytest.warns(UserWarning, match="refers to /g/a"):
            file.copy(sw.dataset(source, "held"), skip_unsupported=True)
        assert list(file) == ["kept", "held"]
