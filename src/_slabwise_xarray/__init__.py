"""The entry point of the xarray engine "slabwise".

xarray imports it whichever engine is used. It lies outside the package so that only its users pay for importing that.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

try:
    from xarray.backends import BackendEntrypoint
except ImportError as error:
    from slabwise._base.errors import missing_extra

    raise missing_extra("The xarray engine", "xarray", error) from None

if TYPE_CHECKING:
    from xarray import Dataset, DataTree

_DECODERS = ("mask_and_scale", "decode_times", "concat_characters", "decode_coords", "use_cftime", "decode_timedelta")
_OPTIONS = ("concat_dim", "drop_variables", "group", "lazy", "phony_dims", "storage_options")


class SlabwiseBackend(BackendEntrypoint):
    """Beside xarray's decoder keywords it takes `drop_variables`, `group`, `phony_dims` and `storage_options`.

    With `concat_dim`, `open_dataset` takes a list of files or a pattern. With `lazy=True`, the data are Views, so
    arithmetic reads nothing and reductions stream.
    """

    description = "Read netCDF, HDF5 and Zarr on all cores, without a lock"
    open_dataset_parameters = ("filename_or_obj", *_DECODERS, *_OPTIONS)
    supports_groups = True

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        return False  # installing slabwise must not change how other code opens its files

    def open_dataset(self, filename_or_obj: Any, **keywords: Any) -> Dataset:
        (dataset,) = _open(filename_or_obj, keywords, below=False).values()
        return dataset

    def open_groups_as_dict(self, filename_or_obj: Any, **keywords: Any) -> dict[str, Dataset]:
        return _open(filename_or_obj, keywords, below=True)

    def open_datatree(self, filename_or_obj: Any, **keywords: Any) -> DataTree:
        from slabwise._xarray.datasets import as_tree

        return as_tree(_open(filename_or_obj, keywords, below=True))


def _open(source: Any, keywords: dict[str, Any], *, below: bool) -> dict[str, Dataset]:
    from slabwise._base.errors import BadTypeError, nearest_names
    from slabwise._xarray.opening import open_groups

    for name in keywords:
        if name not in (known := _OPTIONS + _DECODERS):
            raise BadTypeError(f"The slabwise engine has no keyword {name!r}.{nearest_names(name, known)}")
    options = {name: value for name, value in keywords.items() if name in _OPTIONS}
    decoders = {name: value for name, value in keywords.items() if name in _DECODERS}
    return open_groups(source, decoders, below=below, **options)
