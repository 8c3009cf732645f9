"""The members of a folder, from the answer to a PROPFIND (RFC 4918, 9.1)."""

from __future__ import annotations

from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

from slabwise._stores.remote.answers import Fault

QUESTION = b'<?xml version="1.0" encoding="utf-8"?><propfind xmlns="DAV:"><prop><resourcetype/></prop></propfind>'


class FolderListing(NamedTuple):
    files: list[str]
    folders: list[str]


def members(answer: bytes, url: str) -> FolderListing:
    """Servers differ in what they percent-encode, so paths are compared decoded."""
    try:
        root, own, found = ElementTree.fromstring(answer), _segments(url), FolderListing([], [])
        if root.tag != "{DAV:}multistatus":
            raise ValueError
        for entry in root.iterfind("{DAV:}response"):
            path = _segments(entry.findtext("{DAV:}href", "").strip())
            if path and path[:-1] == own and path[-1] not in (".", "..") and "/" not in path[-1]:
                is_folder = entry.find(".//{DAV:}resourcetype/{DAV:}collection") is not None
                (found.folders if is_folder else found.files).append(path[-1])
    except (ElementTree.ParseError, ValueError, LookupError):
        raise Fault("the server's answer is not a list of files") from None
    return found


def _segments(url: str) -> list[str]:
    return [unquote(segment, errors="surrogateescape") for segment in urlsplit(url).path.split("/") if segment]
