"""The parts of the Windows API that Python's own library does not offer."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes  # noqa: E402
from collections.abc import Callable  # noqa: E402
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID  # noqa: E402
from typing import Any  # noqa: E402

GENERIC_READ, GENERIC_WRITE, DELETE, WRITE_DAC = 0x80000000, 0x40000000, 0x10000, 0x40000
SHARE_READ, SHARE_DELETE, SHARE_ALL = 1, 4, 7
CREATE_NEW, OPEN_EXISTING, OPEN_ALWAYS = 1, 3, 4
BACKUP_SEMANTICS, OPEN_REPARSE_POINT = 0x02000000, 0x00200000
LOCK_EXCLUSIVELY_AT_ONCE = 3
END_OF_FILE_INFO, RENAME_INFO_EX = 6, 22
REPLACE_EVEN_IF_OPEN = 3  # FILE_RENAME_FLAG_REPLACE_IF_EXISTS and FILE_RENAME_FLAG_POSIX_SEMANTICS
SET_SPARSE = 0x900C4
DACL = 4

ACCESS_DENIED, SHARING_VIOLATION, LOCK_VIOLATION, END_OF_FILE = 5, 32, 33, 38
UNSUPPORTED = (1, 50, 87, 120)  # invalid function, not supported, invalid parameter, not implemented


class Overlapped(ctypes.Structure):
    _fields_ = (("status", LPVOID), ("bytes", LPVOID), ("offset", ctypes.c_uint64), ("event", HANDLE))


class MemoryStatus(ctypes.Structure):
    _fields_ = (("length", DWORD), ("load", DWORD), ("installed", ctypes.c_uint64), ("others", ctypes.c_uint64 * 6))


def _function(library: ctypes.WinDLL, name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """It raises OSError on failure."""

    def check(value: int | None, *_: object) -> int:
        if not value or value == HANDLE(-1).value:
            code = ctypes.get_last_error()
            raise ctypes.WinError(code, ctypes.FormatError(code).rstrip(". \r\n"))
        return value

    function = library[name]
    function.restype, function.argtypes, function.errcheck = result, arguments, check  # type: ignore[assignment]
    return function


_kernel, _security = (ctypes.WinDLL(name, use_last_error=True) for name in ("kernel32", "advapi32"))
CloseHandle = _function(_kernel, "CloseHandle", BOOL, HANDLE)
CreateFile = _function(_kernel, "CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
DeviceIoControl = _function(_kernel, "DeviceIoControl", BOOL, HANDLE, DWORD, *(LPVOID, DWORD) * 2, LPVOID, LPVOID)
FlushFileBuffers = _function(_kernel, "FlushFileBuffers", BOOL, HANDLE)
GlobalMemoryStatus = _function(_kernel, "GlobalMemoryStatusEx", BOOL, LPVOID)
LockFile = _function(_kernel, "LockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, LPVOID)
ReadFile = _function(_kernel, "ReadFile", BOOL, HANDLE, LPVOID, DWORD, LPVOID, LPVOID)
ReOpenFile = _function(_kernel, "ReOpenFile", HANDLE, HANDLE, DWORD, DWORD, DWORD)
SetFileInformation = _function(_kernel, "SetFileInformationByHandle", BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD)
UnlockFile = _function(_kernel, "UnlockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, LPVOID)
WriteFile = _function(_kernel, "WriteFile", BOOL, HANDLE, LPVOID, DWORD, LPVOID, LPVOID)
GetSecurity = _function(_security, "GetKernelObjectSecurity", BOOL, HANDLE, DWORD, LPVOID, DWORD, LPVOID)
SetSecurity = _function(_security, "SetKernelObjectSecurity", BOOL, HANDLE, DWORD, LPVOID)
