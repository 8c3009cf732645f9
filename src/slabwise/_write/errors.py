"""Turning what goes wrong during a write into slabwise's own errors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from slabwise._base.errors import Error, StorageError, from_os_error
from slabwise._stores.snapshot import Damage, as_sentence


@contextmanager
def explained(path: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Damage as damage:
        raise StorageError(as_sentence(f"{path} {damage}")) from None
    except OSError as error:
        raise from_os_error(error, f"Cannot write {path}") from None
