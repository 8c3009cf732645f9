from __future__ import annotations

import os
import posixpath
from collections.abc import ItemsView, Iterator, Mapping, Sequence, ValuesView
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import DTypeLike

from slabwise._api import hints, writing
from slabwise._api.dataset import Dataset
from slabwise._api.named import CLASSES, NamedObject
from slabwise._api.view import View
from slabwise._base.casting import as_dtype
from slabwise._base.errors import BadTypeError, BadValueError, NoSuchNameError
from slabwise._base.shapes import Shape
from slabwise._devices.array import as_shape
from slabwise._formats.node import HARD_LINK, Link, absolute_name, walk
from slabwise._handles.handle import OpenNode
from slabwise._handles.tracker import ArrayTracker, Tracker

if TYPE_CHECKING:
    from slabwise._write.handle import WritingHandle
    from slabwise._write.values.storage import StorageRequest


def checked_path(label: str, group: str, name: object) -> str:
    """The absolute path of a name that is to be written."""
    if not isinstance(name, str):
        raise BadTypeError(f"{label}: a name inside the file must be a string, not {type(name).__name__}.")
    return absolute_name(group, name)


class _Values(ValuesView[Any]):
    _mapping: Group

    def __iter__(self) -> Iterator[Any]:
        return map(self._mapping.get, self._mapping)

    def __contains__(self, value: object) -> bool:
        return any(member == value for member in self)


class _Items(ItemsView[str, Any]):
    _mapping: Group

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((name, self._mapping.get(name)) for name in self._mapping)


class Group(NamedObject, Mapping[str, Any], kind="group"):
    """A folder inside a file: a mapping from names to Groups and Datasets.

    `group["a/b"]` follows a path and any links on it, and raises KeyError if nothing is there. `in`, `len`, `keys` and
    `get` work as they do for a dict. `group[name] = value` calls `write`, and `del group[name]` deletes a member.

    Every method that changes the file raises PermissionError if the file is open for reading, and OSError if the change
    cannot be stored. Once the file is closed, using the group raises ValueError.
    """

    _HINTS = hints.OF_GROUPS

    def _path_to(self, key: Any, found: OpenNode) -> str:
        if isinstance(key, bytes):
            key = key.decode(errors="surrogateescape")
        return found.root.join(self._name, key) if isinstance(key, str) else found.node.path_of(key)

    def __getitem__(self, name: Any) -> Any:
        if isinstance(name, (str, bytes)) and not name:
            raise NoSuchNameError(f"{self.source}: a name cannot be empty.")
        # An absolute path must work even after this group has been deleted.
        is_absolute = isinstance(name, str) and name.startswith("/")
        handle, own = self._handle, "" if is_absolute else self._name.rstrip("/")

        def member(group: OpenNode) -> NamedObject:
            path = self._path_to(name, group)
            found = handle.arrays.get(path)
            if found is None or found.root is not group.root or found.changed():
                is_below = own and path.startswith(own + "/")
                found = OpenNode(group.root, group.node.find(path[len(own) :]) if is_below else group.root.find(path))
            return CLASSES[found.node.kind]._at(handle, path, found)

        return (Tracker(handle, "/") if is_absolute else self._place).ask(member)

    def __contains__(self, name: object) -> bool:
        if not isinstance(name, str | bytes) or not name:
            return False
        return Tracker(self._handle, "/").ask(lambda root: root.node.has(self._path_to(name, root)))

    def __iter__(self) -> Iterator[str]:
        return self._place.ask(lambda found: found.node.names())

    def __len__(self) -> int:
        return self._place.ask(lambda found: found.node.count())

    def values(self) -> ValuesView[Any]:
        """Return the members of this group, with None for a link that leads nowhere."""
        return _Values(self)

    def items(self) -> ItemsView[str, Any]:
        """Return `(name, member)` pairs, with None as the member for a link that leads nowhere."""
        return _Items(self)

    def walk(self) -> Iterator[tuple[str, Any]]:
        """Iterate over `(path, member)` pairs for everything below this group, depth first.

        The paths are relative to this group. Each object comes once, and soft and external links are not followed.

        Raises:
            OSError: A group is damaged.
        """

        def paths(top: OpenNode) -> list[str]:
            first: dict[tuple[int, ...], str] = {top.node.identity: ""}
            for path, group, name in walk(top.node):
                if group.link(name) == HARD_LINK:
                    node = group.find(name)
                    node.names()  # raises for a damaged group, which the walk would skip
                    first.setdefault(node.identity, path[1:])
            return list(first.values())[1:]

        # Listed first, since the loop may change the file.
        return ((path, member) for path in self._place.ask(paths) if (member := self.get(path)) is not None)

    def getlink(self, name: str) -> Link:
        """Describe a link without following it, so that it need not lead anywhere.

        Args:
            name: The name or path of the link.

        Raises:
            KeyError: There is no link of this name.
        """
        if name not in self:
            self[name]  # raises, with the nearest names

        def link(root: OpenNode) -> Link:
            above, _, last = self._path_to(name, root).rpartition("/")
            return root.node.find(above).link(last) if last and root.node.has(above or "/") else HARD_LINK

        return Tracker(self._handle, "/").ask(link)

    def _to_change(self, name: str) -> tuple[WritingHandle, str]:
        return writing.handle.writable(self._handle), checked_path(self.source, self._name, name)

    def write(
        self,
        name: str,
        value: Any,
        *,
        overwrite: bool | Literal["all"] = False,
        chunks: Shape | bool | None = None,
        compression: str | tuple[str, int] | None = None,
        attrs: Mapping[str, Any] | None = None,
        dtype: DTypeLike | None = None,
        dims: Sequence[str | None] | None = None,
        exact: bool = False,
        virtual: bool = False,
        shards: Shape | None = None,
        skip_unsupported: bool = False,
    ) -> None:
        """Store a value in this group.

        The keywords `overwrite`, `chunks`, `compression`, `attrs`, `dtype`, `dims`, `exact`, `virtual`, `shards`
        and `skip_unsupported` are those of `slabwise.save`.

        Args:
            name: The name or path to store it under. Missing groups on the path are created.
            value: Anything that `slabwise.save` takes.

        Raises:
            ValueError: The name is taken, a value does not fit `dtype`, or a keyword does not suit the value.
            TypeError: The value, or a part of it, has a type that cannot be stored.
        """
        requested, wanted = self._request(chunks, compression, shards), None if dtype is None else as_dtype(dtype)
        options = {"overwrite": overwrite, "attrs": attrs, "dtype": wanted, "dims": dims, "exact": exact}
        with writing.omissions.allowed(skip_unsupported):
            self._write(name, value, requested, virtual=virtual, **options)

    def _request(self, chunks: Any, compression: Any, shards: Any, *, keeps_storage: bool = False) -> StorageRequest:
        if shards is not None and not writing.handle.writable(self._handle).has_shards:
            raise BadValueError(f"{self.source}: only Zarr has shards.")
        return writing.storage.StorageRequest(chunks, compression, keeps_storage, shards)

    def _write(
        self, name: str, value: Any, requested: StorageRequest, *, virtual: bool = False, **options: Any
    ) -> None:
        handle, path = self._to_change(name)
        recipe = None
        if virtual:
            if requested != writing.storage.StorageRequest() or options.get("dtype") is not None:
                raise BadValueError(
                    f"{self.source}: a virtual dataset stores no values, so it takes no chunks, compression or dtype."
                )
            if not isinstance(value, Dataset | View):
                raise BadTypeError(
                    f"virtual=True points to a Dataset or a View in other files, not to a {type(value).__name__}."
                )
            view = value.lazy[...] if isinstance(value, Dataset) else value
            recipe = writing.mappings.virtual_of(view._tracker, view._selection, handle.source.label)
        handle.write(path, value, requested, virtual=recipe, **options)

    def append(
        self,
        name: str,
        rows: Any,
        *,
        dim: str | None = None,
        chunks: Shape | None = None,
        compression: str | tuple[str, int] | None = None,
        attrs: Mapping[str, Any] | None = None,
        dtype: DTypeLike | None = None,
        dims: Sequence[str | None] | None = None,
        shards: Shape | None = None,
    ) -> None:
        """Add rows to the end of a dataset, and create the dataset if it does not exist.

        The keywords `chunks`, `compression`, `attrs`, `dtype`, `dims` and `shards` describe a new dataset, as in
        `slabwise.save`. It is always chunked, so that it can grow.

        Rows from a file or from xarray are converted into the dataset's packing and units of time, as are dates and
        rows that `attrs` describes. Other numbers are stored as they are. Passing the dataset's own `dtype` allows
        converted values to be rounded.

        Args:
            name: The name or path of the dataset.
            rows: An array whose other axes match those of the dataset. A single number counts as one row. A
                DataFrame gives records.
            dim: The dimension to append along. `rows` may then be a whole xarray Dataset or DataTree, or a Group, and
                `name` the group that it goes into. Every variable that has the dimension grows, all or none of them,
                and the others must equal those that are stored.

        Raises:
            ValueError: The rows have the wrong shape, the stored type would change one of their values, or their units,
                dimensions or coordinates differ from those of the dataset. With `dim`, also if the variables differ.
            TypeError: `dtype` differs from that of the dataset.
        """
        requested, wanted = self._request(chunks, compression, shards), None if dtype is None else as_dtype(dtype)
        handle, path = self._to_change(name)
        if dim is None:
            handle.append(path, rows, requested, attrs=attrs, dtype=wanted, dims=dims)
        else:
            handle.append_steps(path, rows, dim, requested, attrs=attrs, dtype=wanted, dims=dims)

    def create(
        self,
        name: str,
        shape: int | Shape,
        dtype: DTypeLike,
        *,
        chunks: Shape | None = None,
        compression: str | tuple[str, int] | None = None,
        fill_value: Any = 0,
        attrs: Mapping[str, Any] | None = None,
        dims: Sequence[str | None] | None = None,
        shards: Shape | None = None,
    ) -> Dataset:
        """Create a chunked dataset to assign to later. It takes no space until you do.

        The keywords `chunks`, `compression`, `attrs`, `dims` and `shards` are those of `slabwise.save`.

        Args:
            name: The name or path of the new dataset.
            shape: Its shape, which `Dataset.resize` can change later.
            dtype: The type of its elements.
            fill_value: The value of elements that have not been assigned.

        Raises:
            ValueError: The name is taken, `fill_value` does not fit `dtype`, or a keyword does not suit the shape.
            TypeError: The shape or the dtype is not valid.
        """
        (handle, path), requested = self._to_change(name), self._request(chunks, compression, shards)
        handle.create(path, as_shape(shape), as_dtype(dtype), requested, fill_value=fill_value, attrs=attrs, dims=dims)
        return Dataset(ArrayTracker.open(self._handle, path))

    def link(
        self,
        name: str,
        target: str | NamedObject,
        *,
        file: str | os.PathLike[str] | None = None,
        hard: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Create a link, which is a soft one unless you pass `file` or `hard`.

        Args:
            name: The name or path of the new link.
            target: The path, Group or Dataset that it leads to. Only the target of a hard link has to exist.
            file: The other file that holds the target. This makes an external link.
            hard: Make a hard link, which is a second name for the same object.
            overwrite: Replace what has this name already.

        Raises:
            KeyError: The target of a hard link does not exist.
            ValueError: The name is taken, both `file` and `hard` are given, or the target is in another file and `file`
                is not given.
        """
        handle, path = self._to_change(name)
        if isinstance(target, NamedObject):
            if file is None and target._handle.source != self._handle.source:
                raise BadValueError(f"{self.source}: {target.name} lies in {target.source}. Pass that as file=.")
            target = target.name
        target = self._to_change(target)[1] if hard else target
        handle.link(path, target, file, hard=hard, overwrite=overwrite)

    def copy(
        self,
        source: str | NamedObject,
        name: str | None = None,
        *,
        overwrite: bool | Literal["all"] = False,
        chunks: Shape | None = None,
        compression: str | tuple[str, int] | None = "keep",
        shards: Shape | None = None,
        skip_unsupported: bool = False,
    ) -> None:
        """Copy an array or a group into this group, with its attributes, links and dimensions.

        Args:
            source: A Group or Dataset from a file of any format, or a path in this file.
            name: The name or path of the copy. By default it is the last part of the source's name.
            overwrite: As in `slabwise.save`.
            chunks: A new chunk shape for the arrays that have this many axes. By default the chunks are kept.
            compression: A new compression as in `slabwise.save`, None for none, or `"keep"`.
            shards: For Zarr, new shards for the arrays that have this many axes.
            skip_unsupported: Leave out, with a warning, what cannot be copied.

        Raises:
            KeyError: `source` is a path that does not exist.
            TypeError: `source` is not a Group, a Dataset or a path.
            ValueError: The name is taken, the compression is unknown, or the copy would leave something out.
        """
        member = self[source] if isinstance(source, str) else source
        if not isinstance(member, NamedObject):
            raise BadTypeError(
                f"{self.source}: copy takes a Group, a Dataset or a name, not a {type(source).__name__}."
            )
        if isinstance(name, Group):
            raise BadTypeError(f"{self.source}: the copy goes into the group that is called. Use `group.copy(source)`.")
        name = posixpath.basename(member.name) if name is None else name
        requested = self._request(chunks, compression, shards, keeps_storage=True)
        with writing.omissions.allowed(skip_unsupported):
            self._write(name, member, requested, overwrite=overwrite)

    def move(self, source: str, name: str) -> None:
        """Rename a member, or move it to another group of this file. No data is copied, and a link stays a link.

        Args:
            source: Its present name or path.
            name: Its new name or path.

        Raises:
            KeyError: `source` does not exist.
            ValueError: The new name is taken, or lies inside the group that is moved.
        """
        handle, path = self._to_change(source)
        handle.move(path, self._to_change(name)[1])

    def __setitem__(self, name: str, value: Any) -> None:
        self.write(name, value)

    def __delitem__(self, name: str) -> None:
        handle, path = self._to_change(name)
        if path == self._name:
            raise BadValueError(f"{self.source}: {name!r} names no member of {self._name} to delete.")
        handle.delete(path)

    def __bool__(self) -> bool:
        return not self._handle.closed  # as in h5py, an empty group is true

    def __repr__(self) -> str:
        return f"<slabwise.Group {self._name} in {self.source}>"

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)
