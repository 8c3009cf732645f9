"""Every error is an `Error` and also the built-in that a Python user would catch."""

from __future__ import annotations

import difflib
import errno
from collections.abc import Iterable
from itertools import islice

_LONGEST_MESSAGE = 1200
_USERS = "_is_from_a_users_function"


class Error(Exception):
    """The base class of every error that slabwise raises.

    Each error is also an instance of the built-in exception that fits its cause, so you can catch either one.
    """

    __module__ = "slabwise"

    def __init__(self, *args: object) -> None:
        if args and isinstance(text := args[0], str) and len(text) > _LONGEST_MESSAGE:  # it quotes a huge name or value
            args = (f"{text[: _LONGEST_MESSAGE // 2]} ... {text[-_LONGEST_MESSAGE // 3 :]}", *args[1:])
        super().__init__(*args)

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""  # KeyError would put the message in quotes


class NoSuchFileError(Error, FileNotFoundError):
    pass


class NoMatchError(NoSuchFileError, ValueError):
    """A pattern or a list gives no file."""


class NoSuchNameError(Error, KeyError):
    pass


class NoLinkedFileError(NoSuchNameError, NoSuchFileError):
    """An external link's file is missing. To a mapping, that is a missing name."""


class NoSuchFieldError(NoSuchNameError, ValueError):
    """NumPy raises ValueError for one unknown field, and KeyError for one in a list."""


class BadIndexError(Error, IndexError):
    pass


class BadValueError(Error, ValueError):
    pass


class BadAxisError(BadIndexError, BadValueError):
    """Either built-in catches it, as with NumPy's."""


class BadSamplesError(BadIndexError, BadValueError):
    """A loader's `indices` are an argument and an index alike."""


class BadTypeError(Error, TypeError):
    pass


class OverflowingError(BadValueError, OverflowError):
    """A Python integer does not fit the dtype that it is combined with."""


class OutOfMemoryError(Error, MemoryError):
    pass


class StorageError(Error, OSError):
    """A file is damaged, of another kind, or cannot be read or written."""


class TransferError(StorageError):
    """A server or the network failed, which says nothing about the file."""


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed."""


def missing_extra(needer: str, extra: str, cause: ImportError) -> MissingExtraError:
    return MissingExtraError(f"{needer} needs an extra: pip install 'slabwise[{extra}]' ({cause}).")


class ChangedError(StorageError):
    """A file is no longer the version that was opened."""


class UnsettledError(ChangedError):
    """A read may have raced with the file's writer, so a retry may succeed."""


class LockedError(StorageError):
    """A writer has the file, and it cannot be read meanwhile."""


class NotPermittedError(StorageError, PermissionError):
    pass


class IsAFolderError(StorageError, IsADirectoryError):
    pass


class RefusedContentError(StorageError, ValueError):
    """A file is of another kind, or holds a pickle or an unknown type. h5py raises OSError, NumPy ValueError."""


class FileInTheWayError(StorageError, FileExistsError):
    pass


class ReadOnlyError(NotPermittedError, ValueError):
    """A file is open for reading. As with io.UnsupportedOperation, either built-in catches it."""


class NameExistsError(BadValueError):
    pass


class OmissionError(BadValueError):
    """A copy would leave something out."""


class DeviceError(StorageError, RuntimeError):
    """A driver failed, or cannot be used in this process."""


class NoSuchDeviceError(BadValueError, LookupError):
    pass


class MisfitError(BadValueError, OverflowError):
    """A value does not fit a dtype. NumPy raises either built-in."""


class ExportError(Error, BufferError):
    """Memory cannot be shared as asked."""


def mark_as_users(error: Exception, note: str) -> None:
    """Mark an error from a user's callback, so that it reaches the user without being translated."""
    error.add_note(note)
    vars(error)[_USERS] = True


def is_users(error: BaseException) -> bool:
    return _USERS in vars(error)


def from_os_error(error: OSError, failed_to: str) -> Error:
    if is_users(error):
        raise error
    kinds: dict[int | None, type[StorageError | NoSuchFileError]] = {
        errno.ENOENT: NoSuchFileError,
        errno.ENOTDIR: NoSuchFileError,
        errno.EACCES: NotPermittedError,
        errno.EPERM: NotPermittedError,
        errno.EROFS: NotPermittedError,
        errno.EEXIST: FileInTheWayError,
        errno.EISDIR: IsAFolderError,
    }
    translated = kinds.get(error.errno, StorageError)(f"{failed_to}: {error.strerror or error}.")
    translated.errno = error.errno
    return translated


def nearest_names(wanted: str, names: Iterable[str], *, prefix: str = "") -> str:
    """A sentence, with a leading space, that offers the names most like `wanted`."""
    known = list(islice(names, 10_000))
    close = [name for name in known if name.lower() == wanted.lower()] or difflib.get_close_matches(wanted, known)
    if close:
        return " Did you mean " + " or ".join(repr(prefix + name) for name in close) + "?"
    if not known:
        return ""
    return " It has " + ", ".join(repr(prefix + name) for name in known[:8]) + (" and more." if known[8:] else ".")
