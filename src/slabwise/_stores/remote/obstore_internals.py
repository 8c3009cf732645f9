"""Workarounds that rely on obstore's internals: loading it after a fork, and parsing its errors.

Its runtime has threads and an epoll instance. A forked child lacks the first and shares the second, so a request there
would hang both child and parent, even through a new store. obstore cannot restart the runtime, so the child loads a
copy of the library, which has its own.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import shutil
import sys
import tempfile
from types import ModuleType
from typing import Any

from slabwise import _system
from slabwise._base.errors import (
    BadValueError,
    NoSuchFileError,
    NotPermittedError,
    StorageError,
    TransferError,
    missing_extra,
)
from slabwise._base.foreign import import_extra
from slabwise._base.threads import Lock
from slabwise._stores.remote import answers
from slabwise._stores.remote.answers import Fault
from slabwise._stores.remote.secrets import without_secrets
from slabwise._stores.remote.url import Url

_lock = Lock()
_inherited: list[ModuleType] = []  # the parent's modules, kept alive so that their finalizers never run here
_is_inherited = False


def _after_fork() -> None:
    global _lock, _is_inherited
    _lock, _is_inherited = Lock(), "obstore" in sys.modules


_system.register_at_fork(after_in_child=_after_fork)


def require_extra() -> None:
    """HTTP requires the extra too, so that changing a URL's scheme never changes what must be installed."""
    if not sys.modules.get("obstore") and importlib.util.find_spec("obstore") is None:
        raise missing_extra("A URL", "remote", ImportError("No module named 'obstore'"))


def obstore() -> Any:
    global _is_inherited
    with _lock:
        if _is_inherited:
            _load_copy()
            _is_inherited = False
        import_extra("obstore.store", "A URL", "remote")
        return sys.modules["obstore"]


def _load_copy() -> None:
    old = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "obstore"}
    _inherited.extend(old.values())
    home = old["obstore"].__path__[0]
    try:
        with tempfile.TemporaryDirectory(prefix="slabwise-") as folder:
            copy = shutil.copytree(home, os.path.join(folder, "obstore"))
            spec = importlib.util.spec_from_file_location("obstore", os.path.join(copy, "__init__.py"))
            assert spec and spec.loader
            module = sys.modules["obstore"] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            module.__path__ = [home]
    except (OSError, ImportError) as error:
        sys.modules.update(old)
        raise StorageError(
            f"After fork, URLs need a copy of obstore in the temporary folder, which failed ({error}). "
            "Set TMPDIR, or start the process with 'spawn'."
        ) from None


def fault_of(error: Exception, url: Url, *, is_put: bool = False) -> Fault:
    """obstore raises one bare GenericError for 400, 410, 416, 503 and a timeout, which each need another response.

    Its text has a line for people, and then the Rust error's structure. Quoted strings and URLs in that come from
    the user or the server, so they are ignored when matching.
    """
    line, has_structure, debug = str(error).rpartition("\n\nDebug source:")
    line, debug = (line, debug) if has_structure else (debug, "")
    structure = re.sub(r""""(?:[^"\\]|\\.)*"|\w+://\S+""", "", debug)
    is_for_token = "method: PUT" in structure and (not is_put or "/latest/api/token" in debug)  # as AWS hands them out
    if is_for_token or re.search(r"\bTokenRequest\b", structure):
        way_out = "Pass them in storage_options, or skip_signature=True for public data"
        return Fault(f"no credentials were found. {way_out}", NotPermittedError)
    if status := re.search(r"\bstatus: ([0-9]{3})\b", structure):
        return answers.status_fault(int(status[1]), debug.partition("body: ")[2])
    if isinstance(error, FileNotFoundError):
        return Fault("there is no such object", NoSuchFileError)
    for words, cause, is_transient in (
        ("RangeNotSupported|NotPartial", answers.IGNORES_RANGE, False),
        ("UnexpectedRange", answers.OTHER_RANGE, False),
        ("BareRedirect", answers.BARE_REDIRECT, False),
        ("kind: Timeout|TimedOut", answers.TIMED_OUT, True),
        ("InvalidCertificate", answers.NOT_TRUSTED, False),
    ):
        if re.search(words, structure):
            return Fault(cause, is_transient=is_transient)
    if "kind: Connect" in structure:
        return answers.no_connection(name_is_known='"dns error"' not in debug)
    if re.search("kind: (Interrupted|Request|Body|Decode)", structure):
        return Fault(answers.DROPPED, is_transient=True)
    is_invalid = isinstance(error, ValueError) or type(error).__name__ == "InvalidPathError"
    return Fault(without_secrets(" ".join(line.split())[:300], url), BadValueError if is_invalid else TransferError)
