"""A pattern in place of a file, as the commands and the viewer take it."""

from __future__ import annotations

import math
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from slabwise._base.cached import cached_property
from slabwise._base.errors import Error, RefusedContentError
from slabwise._base.operation import Operation
from slabwise._base.progress import Report, bar
from slabwise._conventions.nodes import NAMING_OTHERS, TIME_NAMES, is_time, named_by
from slabwise._conventions.variables import Variable
from slabwise._formats.detect import open_root
from slabwise._formats.hdf5.scales import is_only_a_dimension
from slabwise._formats.info import ArrayInfo
from slabwise._formats.node import Link, Node, absolute_name, walk
from slabwise._formats.sparse import is_categorical, layout_of
from slabwise._formats.synthetic import NoFile, Synthetic
from slabwise._joins.files import Files, files
from slabwise._joins.members import Members, Options
from slabwise._joins.parts import opened_each
from slabwise._joins.recipe import Recipe
from slabwise._joins.records import Dims, Records
from slabwise._stores.opening import SourceLike, StorageOptions, resolve
from slabwise._stores.snapshot import digest_of
from slabwise._stores.source import Source


def files_matching(source: SourceLike | Source, storage_options: StorageOptions = None) -> Files | None:
    """The matching files in natural order. None if it is no pattern, or if a file has literally this name."""
    if (split := (resolved := resolve(source, storage_options)).split_pattern()) is None:
        return None
    return files(split[0].text, split[1], storage_options=resolved.options or None)._by_numbers()


def beyond_the_first(pattern: Source, path: str) -> str | None:
    """For a pattern, a sentence that names something below the path which only later files have."""
    if not isinstance(pattern, Pattern) or (top := pattern.first.find(path)).kind != "group":
        return None

    def names(number: int) -> list[str]:
        return [at for at, _, _ in walk(open_root(pattern.files._source(number)).find(path))]

    known = {at for at, _, _ in walk(top)}
    numbers, is_remote = range(1, len(pattern.files)), pattern.files._is_remote
    for number, found in opened_each(names, numbers, Operation(), is_remote=is_remote):
        for name in found:
            if name not in known and not re.fullmatch(r".*/string[0-9]+", name):  # xarray's dimension for a text width
                return f"{pattern.files[number]} has {path.rstrip('/')}{name}, which {pattern.files[0]} lacks"
    return None


class Pattern(Synthetic):
    _report: Report

    def __init__(self, source: Source, matching: Files) -> None:
        self.source, self.files, self.label, self.is_remote = source, matching, source.label, source.is_remote
        self.joined: dict[str, Node] = {}
        self.groups: dict[str, _Group] = {}

    @cached_property
    def file(self) -> NoFile:
        return NoFile(self.label, digest_of(list(self.files))[0], is_remote=self.is_remote)

    @cached_property
    def first(self) -> Node:
        return open_root(self.files._source(0))

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (self.source, self.files)

    def root(self) -> Node:
        return self.group("/")

    def group(self, path: str) -> _Group:
        if path not in self.groups:
            self.groups[path] = _Group(self, path, self.first.find(path))
        return self.groups[path]

    def renewed(self) -> Synthetic:
        return Pattern(self.source, files_matching(self.source) or self.files)

    def array(self, path: str, first: Node, group: _Group) -> Node:
        """Join one array. Without a record dimension, images and scalars are stacked, and others concatenated."""
        info = first.describe()
        if path in self.joined or info.is_null or info.refusal:
            return self.joined.get(path, first)
        with bar("", len(self.files), " files") as self._report:
            dims = group.dims_by_path.get(path) or first.dims()
            if (records := group.records_for(path)) and (not dims or any(dims)):
                joined = records.joined(path, dims, is_data=posixpath.basename(path) not in group.supporting)
            else:
                is_stack = not dims or (dims[0] or "").partition("_")[0] in ("Y", "X")
                members = Members(self.files._with_member(path), 0, is_stack, Options(promotes=True), (), self.advance)
                joined = Recipe.of(members).node
        return self.joined.setdefault(path, joined or first)

    def advance(self, count: int) -> None:
        self._report(count)


class _Group(Node):
    """A group or a named datatype of the first file."""

    def __init__(self, pattern: Pattern, path: str, first: Node) -> None:
        self._pattern, self._path, self._first = pattern, path, first
        self._is_guessed = False  # whether the record dimension is merely the first axis of the largest array
        self._others: dict[str, Records] = {}
        self.file, self.kind, self.address = pattern.file, first.kind, first.address

    @cached_property
    def _variables(self) -> dict[str, Variable]:
        found = {}
        for name in self._first.names():
            with suppress(Error):
                if (node := self._first.find(name)).kind == "dataset" and not node.describe().is_null:
                    each = Variable(self._pattern.first, absolute_name(self._path, name), node)
                    each.encoding  # noqa: B018  # skip a variable whose encoding cannot be read
                    found[each.path] = each
        return found

    @cached_property
    def _largest_first(self) -> list[Variable]:
        return sorted(self._variables.values(), key=lambda each: -math.prod(each.shape))

    @cached_property
    def dims_by_path(self) -> dict[str, Dims]:
        """The dimension names of each variable. In NeXus, an axis takes the name of its coordinate array."""
        found = {path: each.dims for path, each in self._variables.items()}
        for path, each in self._variables.items():
            if not any(each.dims) and (labels := {axes[0]: other for other, axes, _ in each.labels}):
                found[path] = tuple(
                    labels[axis].name if axis in labels else f"{path} {axis}" for axis in range(len(each.dims))
                )
                found |= {other.path: (other.name,) for other in labels.values()}
        return found

    @cached_property
    def supporting(self) -> set[str]:
        """The names of the variables that attributes refer to, such as coordinates and bounds."""
        nodes = (self._first, *(each.node for each in self._variables.values()))
        return {name for node in nodes for name in named_by(node, *NAMING_OTHERS)}

    @cached_property
    def records(self) -> Records | None:
        """The files follow each other along an unlimited dimension, or else along time, or else a first axis."""
        if self._pattern.first.main_array:  # the axes of an image
            return None
        firsts = ((each, self.dims_by_path[each.path][0]) for each in self._largest_first if each.shape)
        leading = [(each, dim) for each, dim in firsts if dim and self._along(dim)]
        scalars = [each for each in self._largest_first if not each.shape]
        inherited = None if self._path == "/" else self._pattern.group(posixpath.dirname(self._path)).records
        choices = (
            *(dim for each, dim in leading if each.stored.info.is_unlimited),
            *(dim for each, dim in leading if is_time(dim, each.encoding if each.name == dim else None)),
            *(each.name for each in scalars if each.name.lower() in TIME_NAMES and leading),
            *(each.name for each in scalars if each.name in self.supporting and each.encoding.units.is_date),
        )
        if inherited and (not choices or (choices[0] == inherited.dim and not self._first.has(inherited.dim))):
            return inherited
        if not choices and not leading:
            return None
        self._is_guessed = not choices
        return self._records(choices[0] if choices else leading[0][1])

    def records_for(self, path: str) -> Records | None:
        """The Records that join this array. One that is unrelated to the group's record dimension may get its own."""
        records, dims = self.records, self.dims_by_path.get(path, ())
        if records is None or records.dim in dims or not dims or not (own := dims[0]) or not self._along(own):
            return records
        is_unrelated = not any(own in self.dims_by_path[each.path] for each in self._along(records.dim))
        if is_unrelated and (self._is_guessed or self._variables[path].stored.info.is_unlimited):
            return self._others.get(own) or self._others.setdefault(own, self._records(own))
        return records

    @cached_property
    def _users(self) -> dict[str | None, list[Variable]]:
        found: dict[str | None, list[Variable]] = {}
        for each in self._largest_first:
            for dim in () if is_only_a_dimension(each.node) else self.dims_by_path[each.path]:
                found.setdefault(dim, []).append(each)
        return found

    def _along(self, dim: str | None) -> list[Variable]:
        """The variables that have this dimension, largest first."""
        return self._users.get(dim, [])

    def _records(self, dim: str) -> Records:
        measured = [each for each in self._along(dim) if each.name == dim] or self._along(dim)[:1]
        dims = {each.path: self.dims_by_path[each.path] for each in measured}
        return Records(self._pattern.files, self._pattern.first, dim, dims, advance=self._pattern.advance)

    def names(self) -> Iterator[str]:
        return self._first.names()

    def join(self, group: str, path: str) -> str:
        return self._first.join(group, path)

    def has(self, path: str) -> bool:
        return self._first.has(path)

    def link(self, name: str) -> Link:
        return self._first.link(name)

    def find(self, path: str) -> Node:
        found, full = self._first.find(path), absolute_name(self._path, path.lstrip("/"))
        if found.kind != "dataset":
            return self._pattern.group(full)
        above, name = posixpath.split(full)
        if name in ("indptr", "jc", "codes") and self._pattern.first.has(above):  # offsets and codes are per file
            group = self._pattern.first.find(above)
            if is_categorical(group) or layout_of(group):
                raise RefusedContentError(
                    f"{self.file.path}: {full} cannot be joined apart from its group. Use slabwise.concat() on {above}."
                )
        return self._pattern.array(full, found, self._pattern.group(above if self._pattern.first.has(above) else "/"))

    def attribute_names(self) -> list[str]:
        return self._first.attribute_names()

    def attribute(self, name: str, *, addresses: bool = False) -> Any:
        return self._first.attribute(name, addresses=addresses)

    def describe(self) -> ArrayInfo:
        return self._first.describe()

    def datatype(self) -> np.dtype[Any]:
        return self._first.datatype()
