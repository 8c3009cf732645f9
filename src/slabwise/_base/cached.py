"""`functools.cached_property`, without the lock that it has before Python 3.12.

All instances share that lock, so a process that forks while another thread holds it would hang at its next use.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property"]

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    def cached_property(function: Callable[[Any], Any]) -> Any:
        made = functools.cached_property(function)
        made.lock = nullcontext()
        return made
