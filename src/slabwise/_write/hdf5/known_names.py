"""What a writer knows of its file's names without asking libhdf5."""

from __future__ import annotations

_MOST_PATHS = 2**16


class KnownNames:
    """Paths pass through hard links only, and the root's is empty."""

    def __init__(self, *, is_empty: bool = False) -> None:
        self.groups = {b""}
        self._own_groups = {b""} if is_empty else set[bytes]()  # groups whose members are all in `made`
        self.made: set[bytes] = set()
        self.free_dimension_id: int | None = None  # netCDF's, once the file has been searched for it

    def add(self, path: bytes, *, is_group: bool) -> None:
        """Record an object or link that this writer has made."""
        if len(self.made) == _MOST_PATHS:
            self.groups, self._own_groups, self.made = {b""}, set(), set()
        self.made.add(path)
        if is_group:
            self.groups.add(path)
            self._own_groups.add(path)

    def add_found_group(self, path: bytes) -> None:
        self.groups.add(path)
        self.add_alias()  # it may be a second name of a group that we made

    def add_alias(self) -> None:
        self._own_groups.clear()

    def is_free(self, path: bytes) -> bool:
        """True only if nothing can have that name."""
        return path not in self.made and path.rpartition(b"/")[0] in self._own_groups
