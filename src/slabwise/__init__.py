"""Any slice of any array, wherever it is stored, at the speed of the hardware and in bounded memory."""

from slabwise._api.dataset import Dataset
from slabwise._api.file import File, dataset, open
from slabwise._api.group import Group
from slabwise._api.view import View
from slabwise._config import config
from slabwise._errors import Error

__version__ = "0.1.0"
__all__ = ["Dataset", "Error", "File", "Group", "View", "config", "dataset", "open"]
