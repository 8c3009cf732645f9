"""What a copy cannot keep. It is refused before anything changes, unless the caller has allowed it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from slabwise._base.errors import OmissionError

_are_allowed = ContextVar("skip_unsupported", default=False)


@contextmanager
def allowed(skip_unsupported: bool) -> Iterator[None]:
    token = _are_allowed.set(skip_unsupported)
    try:
        yield
    finally:
        _are_allowed.reset(token)


def leave_out(cause: object, way_out: str = "") -> None:
    """Raise, or warn under `skip_unsupported`. `way_out` is a clause that suggests an alternative."""
    sentence = str(cause).removesuffix(".")
    if not _are_allowed.get():
        start = f"{way_out}, or pass" if way_out else "Pass"
        raise OmissionError(f"{sentence}. {start} skip_unsupported=True to copy the rest.")
    warnings.warn(f"Not copied: {sentence}.", stacklevel=2)
