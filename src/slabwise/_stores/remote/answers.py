"""What any client gives back for a request: a part of an object, or a fault."""

from __future__ import annotations

import re
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

from slabwise._base.errors import Error, NoSuchFileError, NotPermittedError, TransferError

_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_TRANSIENT_CODES = ("RequestTimeout", "InternalError", "SlowDown")  # S3 sends these with the statuses 400 and 200 too


class Version(NamedTuple):
    size: int
    etag: str | None
    modified: int | None  # Last-Modified, kept only where the ETag is weak or absent

    @property
    def if_match(self) -> str | None:
        return None if not self.etag or self.etag.startswith("W/") else self.etag  # If-Match needs a strong ETag

    @property
    def is_exact(self) -> bool:
        """Whether every change of the bytes gives another version."""
        return self.if_match is not None and self.modified is None


def version_of(size: int, etag: str | None, modified: int | None) -> Version:
    # nginx calls its ETag strong, but makes it of the size and the time in whole seconds.
    is_coarse = not etag or etag.startswith("W/") or etag == f'"{modified or 0:x}-{size:x}"'
    return Version(size, etag or None, modified if is_coarse else None)


class Part(NamedTuple):
    """Some bytes from the offset that was asked for. There may be fewer or more than were wanted."""

    data: memoryview
    version: Version
    now: float  # by the server's clock, where it tells


@dataclass
class Fault(Exception):
    cause: str  # for the message, so without secrets
    kind: type[Error] = TransferError
    is_transient: bool = False
    status: int | None = None
    retry_after_s: float = 0


def status_fault(status: int, body: str, retry_after_s: float = 0) -> Fault:
    code = re.search(r"<Code>([A-Za-z]{1,40})</Code>", body)
    cause = f"the server answered {status} {_PHRASES.get(status, '')}".rstrip() + (f" ({code[1]})" if code else "")
    if status in (404, 410):
        return Fault(cause, NoSuchFileError)
    if status in (401, 403):
        return Fault(f"{cause}. Check the credentials, or whether the signature has expired", NotPermittedError)
    if retry_after_s:
        cause += f", and asks for a wait of {retry_after_s:,.0f} s"
    is_transient = (
        status in (408, 429) or (status >= 500 and status != 501) or bool(code and code[1] in _TRANSIENT_CODES)
    )
    return Fault(cause, TransferError, is_transient, status, retry_after_s)


def short_body(sent: int, wanted: int) -> Fault:
    return Fault(f"the server sent {sent:,} bytes instead of {wanted:,}", is_transient=True)


def no_connection(*, name_is_known: bool) -> Fault:
    why = "it refuses the connection or cannot be reached" if name_is_known else "its name is unknown"
    return Fault(f"there is no connection to the server: {why}", is_transient=True)


IGNORES_RANGE = "the server ignores Range requests, so the file cannot be read in slices. Download it first"
OTHER_RANGE = "the server sent another range than the one asked for"
BARE_REDIRECT = "the server redirects without saying where. Is the bucket in another region?"
TIMED_OUT = "the request timed out"
NOT_TRUSTED = "the server's certificate is not trusted"
DROPPED = "the connection was dropped before the answer was complete"
