"""Any slice of any array, wherever it is stored, at the speed of the hardware and in bounded memory."""

from slabwise._api.dataset import Dataset
from slabwise._api.file import File
from slabwise._api.group import Group
from slabwise._api.joining import concat, stack
from slabwise._api.opening import dataset, open, raw
from slabwise._api.saving import load, save
from slabwise._api.view import View
from slabwise._arrow.batch import RecordBatch, read_record_batch
from slabwise._base.config import config
from slabwise._base.errors import Error
from slabwise._devices.array import Array, asarray, empty
from slabwise._devices.device import Device
from slabwise._devices.registry import device, devices
from slabwise._h5py import accelerate_h5py
from slabwise._joins.files import files
from slabwise._loader.loader import Loader
from slabwise._loader.windows import windows
from slabwise._viewer.notebook import view

__version__ = "0.1.0"
__all__ = [
    "Array",
    "Dataset",
    "Device",
    "Error",
    "File",
    "Group",
    "Loader",
    "RecordBatch",
    "View",
    "accelerate_h5py",
    "asarray",
    "concat",
    "config",
    "dataset",
    "device",
    "devices",
    "empty",
    "files",
    "load",
    "open",
    "raw",
    "read_record_batch",
    "save",
    "stack",
    "view",
    "windows",
]
