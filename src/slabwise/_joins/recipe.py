"""A joined array, presented as the only array of a file that does not exist."""

from __future__ import annotations

import copy
import hashlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slabwise._base.cached import cached_property
from slabwise._base.errors import BadValueError, Error
from slabwise._base.operation import Operation
from slabwise._conventions.agreement import Checks
from slabwise._conventions.attributes import are_equal
from slabwise._conventions.comparison import difference
from slabwise._conventions.encoding import ENCODING
from slabwise._conventions.grids import OF_THE_WHOLE
from slabwise._conventions.nodes import Derived, readable_attributes
from slabwise._conventions.transforms import Repeated
from slabwise._conventions.variables import Joined, Variable
from slabwise._formats.hdf5.scales import ONLY_A_DIMENSION, is_only_a_dimension, structure_of
from slabwise._formats.info import ArrayInfo, Parts
from slabwise._formats.node import Node, no_such_name
from slabwise._formats.synthetic import NoFile, Synthetic
from slabwise._handles.handle import Handle, OpenNode
from slabwise._joins.files import Files
from slabwise._joins.members import Members, Options
from slabwise._joins.parts import Member
from slabwise._selection.indexers import Column
from slabwise._stores import durable
from slabwise._stores.source import Source


def _file_for(label: str, members: Members) -> NoFile:
    listed = members.members
    named = listed._names if isinstance(listed, Files) else [(each.source, *each[1:]) for each in listed]
    described = repr((named, members.label(0), members.axis, members.is_stack, members.dtype, members.options))
    digest = hashlib.blake2b(described.encode(errors="replace") + members.versions.tobytes(), digest_size=7).digest()
    return NoFile(label, int.from_bytes(digest), is_remote=members.is_remote, sources=partial(_sources_of, members))


def _sources_of(members: Members) -> set[Source]:
    return {members.member(number).source for number in range(len(members))}


class JoinedNode(Derived):
    """A joined array. It takes its name, dimension names and chunk shape from the first part."""

    kind, address = "dataset", 0

    def __init__(self, label: str, members: Members, first: OpenNode, new_dim: str | None) -> None:
        member = members.member(0)
        array = first.array(member.transform)
        self.members, self.file = members, _file_for(label, members)
        self.name = f"/{member.name.removeprefix('/')}" if member.name else array.info.name
        self._filters, self._is_chunked = array.info.filters, array.chunk_shape is not None
        selection = members.selection(0)
        sides = [
            1 if axis is None else -(-array.sides[axis] // abs(selection.ranges[axis].step)) for axis in selection.axes
        ]
        dims = list(members.first_dims)
        if members.is_stack:
            sides.insert(members.axis, 1)
            dims.insert(members.axis, new_dim)
        self._sides = tuple(max(min(side, size), 1) for side, size in zip(sides, members.shape, strict=True))
        self._dims, self.encoding = tuple(dims), replace(members.encoding, label=f"{label}: {self.name}")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in ("_attributes", "companions")}

    def find(self, path: str) -> Node:
        raise no_such_name(self, "", path, f"{self.name}/{path}")

    def dims(self) -> tuple[str | None, ...]:
        return self._dims

    @cached_property
    def own_dims(self) -> tuple[str | None, ...]:
        """The dimensions, with a made-up name for an unnamed stack axis, so that coordinates can lie along it."""
        dims, axis = self._dims, self.members.axis
        if not self.members.is_stack or dims[axis] or not any(dims):
            return dims
        free = next(name for number in itertools.count() if (name := f"dim_{number}") not in dims)
        return (*dims[:axis], free, *dims[axis + 1 :])

    def repeated(self, counts: Column) -> JoinedNode:
        """This stack of per-file values, with each one repeated for the number of steps in its file."""
        if (counts == 1).all():
            return self
        member = Member(Recipe(self), self.name, Repeated(tuple(counts.tolist())))
        return JoinedNode(self.file.path, Members([member], 0, False, Options()), member.open(), None)

    def describe(self) -> ArrayInfo:
        members, shape, dtype = self.members, self.members.shape, self.members.dtype
        sides = self._sides if self._is_chunked else tuple(max(size, 1) for size in shape)
        parts = Parts(
            members,
            lambda number: members.open(number).info,
            np.zeros((), dtype),
            members.unfinished,
            is_divisible=members.is_divisible,
        )
        return ArrayInfo(self.file, self.name, 0, shape, dtype, sides, self._is_chunked, parts, filters=self._filters)

    @cached_property
    def _attributes(self) -> dict[str, Any]:
        """The attributes on which all parts agree, except those that the joined encoding has dropped."""
        agreed: dict[str, Any] = {}
        for number, part in self.parts():
            own = _attributes_of(part.node, OF_THE_WHOLE * part.is_cut)
            agreed = {name: each for name, each in agreed.items() if are_equal(each, own.get(name))} if number else own
        return {name: each for name, each in agreed.items() if name not in ENCODING or name in self.encoding.attrs}

    def parts(self) -> Iterator[tuple[int, Variable]]:
        for number, found in self.members.each(range(len(self.members)), Operation()):
            self.members.verified(number, found)
            yield number, self.members.member(number).variable(found)

    @cached_property
    def companions(self) -> dict[str, Variable | Error]:
        """The coordinates that all parts have, or why one cannot be joined."""
        if not any(self._dims) or self.members.options.checks is Checks.NONE:
            return {}
        listed: dict[str, list[Member]] = {}
        firsts: dict[str, Variable] = {}
        varying: set[str] = set()
        along, are_whole = self.own_dims[self.members.axis], isinstance(self.members.members, Files)
        for number, part in self.parts():
            own = {name: each for name, each in part.companions().items() if all(each.dims)}
            firsts = {name: each for name, each in firsts.items() if name in own} if number else own
            for name, first in firsts.items():
                each, is_along = own[name], along in first.dims and not self.members.is_stack
                listed.setdefault(name, []).append(_as_member(each, self.members.member(number), part))
                is_compared = are_whole and bool(first.dims) and self.members.agreed_dims.issuperset(first.dims)
                if name not in varying and (is_along or (not is_compared and _differ(first, each))):
                    varying.add(name)
        found: dict[str, Variable | Error] = {name: each for name, each in firsts.items() if name not in varying}
        for name in varying.intersection(firsts) if along else ():
            try:
                if joined := self._joined_companion(firsts[name], listed[name]):
                    is_hiding = name in joined.dims and joined.dims != (name,)  # it would look like an index
                    found[f"{name}_by_{along}" if is_hiding else name] = joined
            except BadValueError as error:
                found[name] = error
        return found

    def _joined_companion(self, first: Variable, listed: list[Member]) -> Variable | None:
        """Join one coordinate. A scalar that differs between parts is repeated for each of a part's steps."""
        members, along = self.members, self.own_dims[self.members.axis]
        is_stack = along not in first.dims
        if is_stack and not members.is_stack and set(first.dims).intersection(self._dims):  # views of different places
            return None
        axis, options = 0 if is_stack else first.dims.index(along), Options(None, Checks.NOT_COORDINATES, promotes=True)
        node = Recipe.of(Members(listed, axis, is_stack, options), along).node
        node = node.repeated(np.diff(members.starts)) if is_stack else node
        return Variable(_Root(node), node.name, node)

    def attribute_names(self) -> list[str]:
        return list(self._attributes | dict(self.encoding.attrs))

    def attribute(self, name: str, *, addresses: bool = False) -> Any:
        return copy.copy((self.encoding.attrs if name in ENCODING else self._attributes).get(name))


def _differ(one: Variable, other: Variable) -> bool:
    ours, theirs = one.as_coordinate(), other.as_coordinate()
    return one.dims != other.dims or difference(ours, theirs) is not None


def _as_member(companion: Variable, member: Member, part: Variable) -> Member:
    """A coordinate of the part `member`, as a part of the joined coordinate."""
    if isinstance(companion.node, JoinedNode):
        source: Source | Handle | None = Recipe(companion.node)
    else:
        source = member.file if companion.root is part.root else companion.root.source
    assert source is not None
    return Member(source, companion.path, companion.transform, companion.part if companion.is_cut else None)


def _attributes_of(node: Node, hidden: tuple[str, ...]) -> dict[str, Any]:
    if is_only_a_dimension(node):  # keep its mark, or its zeros would pass for coordinates; NAME holds a length
        return {"CLASS": node.attribute("CLASS"), "NAME": ONLY_A_DIMENSION}
    hidden += structure_of(node)
    return readable_attributes(node, (name for name in node.attribute_names() if name not in hidden))


class _Root(Joined):
    def __init__(self, node: JoinedNode) -> None:
        super().__init__(node.file, {node.name.removeprefix("/"): node})
        self._node, self.dims_of_array = node, node.own_dims

    def companions(self, *, is_strict: bool) -> dict[str, Variable]:
        for fault in self._node.companions.values():
            if is_strict and isinstance(fault, Error):
                raise fault
        return {name: each for name, each in self._node.companions.items() if isinstance(each, Variable)}


class Recipe(Synthetic):
    """The source of a joined array."""

    def __init__(self, node: JoinedNode) -> None:
        self.node, self.label, self.is_remote = node, node.file.path, node.file.is_remote

    @classmethod
    def of(cls, members: Members, new_dim: str | None = None, first: OpenNode | None = None) -> Recipe:
        """`new_dim` names the axis that a stack adds. `first` is the first part, if it is open already."""
        more = f" and {len(members) - 1:,} more" if len(members) > 1 else ""
        return cls(JoinedNode(f"{members.member(0).source}{more}", members, first or members.member(0).open(), new_dim))

    def _compared(self) -> object:
        return self.node.file.version

    def __repr__(self) -> str:
        return repr((self.label, self.node.file.version))

    def part_names(self) -> Iterator[str]:
        """The base name of each part's file, followed by the index at which the part ends."""
        members = self.node.members
        for number, stop in enumerate(members.starts[1:].tolist()):
            source = members.member(number).source
            yield from (*(list(source.part_names()) or [os.path.basename(source.label)]), str(stop))

    def draws_on(self, identity: durable.Identity) -> bool:
        return self.node.file.draws_on(identity)

    def root(self) -> Node:
        return _Root(self.node)

    def renewed(self) -> Recipe:
        old = self.node.members
        listed = old.members
        if not isinstance(listed, Files):
            listed = [
                each._replace(file=each.file.renewed()) if isinstance(each.file, Source) else each for each in listed
            ]
        return Recipe.of(Members(listed, old.axis, old.is_stack, old.options), self.node.dims()[old.axis])
