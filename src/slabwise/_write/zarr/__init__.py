"""Writing Zarr: whole arrays and groups through a draft, and changes in place object by object."""

from slabwise._write.zarr.handle import ZarrHandle
from slabwise._write.zarr.pyramid import save_pyramid
from slabwise._write.zarr.saving import save

__all__ = ["ZarrHandle", "save", "save_pyramid"]
