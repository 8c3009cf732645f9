"""`slabwise copy`."""

from __future__ import annotations

import math
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

from slabwise._api import writing
from slabwise._api.group import Group
from slabwise._api.opening import open
from slabwise._api.patterns import open_file_or_pattern
from slabwise._api.saving import store
from slabwise._base.errors import BadValueError, FileInTheWayError, NameExistsError, OmissionError, RefusedContentError
from slabwise._base.progress import reporting_together
from slabwise._base.shapes import Shape
from slabwise._cli.terminal import complain
from slabwise._conventions.main_array import only_array
from slabwise._formats.node import HARD_LINK, Node, walk
from slabwise._formats.npz import is_numpy_output
from slabwise._formats.references.opening import is_set_output
from slabwise._formats.safetensors import is_safetensors_output
from slabwise._joins.patterns import beyond_the_first
from slabwise._stores.opening import resolve


def parse_chunks(text: str) -> Shape:
    words = re.split(r"\s*[,xX\N{MULTIPLICATION SIGN}]\s*|\s+", text.strip().strip("()[]").removesuffix(",").strip())
    if not all(word.isdecimal() and int(word) for word in words):
        raise BadValueError(f"{text.strip()!r} is not a chunk shape such as 1,64,64.")
    return tuple(map(int, words))


def parse_method(text: str) -> tuple[str, int] | str | None:
    name, _, level = map(str.strip, text.lower().partition(":"))
    if name in ("none", "keep"):
        return None if name == "none" else name
    given = int(level) if level.isdecimal() else level or None
    method = writing.storage.parse_compression((name, given), repr(text.strip()))
    return name if given is None else method


@contextmanager
def reporting(total_bytes: int, skip_unsupported: bool) -> Iterator[None]:
    """Shows progress while writing, and rewords Python's keywords in messages as command-line flags."""

    def as_command(text: object) -> str:
        flags = str(text).replace("overwrite=True", "--overwrite").replace("virtual=True", "--virtual")
        return flags.replace("skip_unsupported=True", "--skip-unsupported")

    with warnings.catch_warnings(), reporting_together("", total_bytes), writing.omissions.allowed(skip_unsupported):
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_, **__: complain(as_command(message))
        try:
            yield
        except (NameExistsError, FileInTheWayError, OmissionError) as error:
            raise type(error)(as_command(error).partition(", `del`")[0].removesuffix(".") + ".") from None


def run(
    file: str,
    path: str,
    output: str,
    output_path: str | None,
    chunks: Shape | None,
    compression: Any,
    overwrite: bool,
    skip_unsupported: bool = False,
    shards: Shape | None = None,
    virtual: bool = False,
    pyramid: bool = False,
    labels: bool = False,
) -> None:
    requested, target = writing.storage.StorageRequest(chunks, compression, True, shards), resolve(output)
    output = target.label
    if (virtual := virtual or is_set_output(target)) and chunks is None and compression == "keep":
        requested = writing.storage.StorageRequest(shards=shards)
    with open_file_or_pattern(file) as source:
        top, method = source[path], "nearest" if labels else pyramid
        if method and isinstance(top, Group):
            top = top[top._place.ask(lambda found: only_array(found.node)).removeprefix("/")]
        name = output_path or ("/" if method else top.name)
        sizes = top._place.ask(lambda found: _sizes(found.node))
        if chunks and not any(ndim == len(chunks) for ndim, _ in sizes):
            raise BadValueError(f"{top.source}: no array in {top.name} has the {len(chunks)} axes of --chunks.")
        with reporting(0 if virtual else sum(size for _, size in sizes), skip_unsupported):
            if cause := beyond_the_first(source._handle.source, top.name):
                writing.omissions.leave_out(cause)
            is_same = all(map(os.path.isfile, (output, source.source))) and os.path.samefile(output, source.source)
            is_written_whole = is_numpy_output(output) or is_safetensors_output(output) or is_set_output(target)
            if is_same and not is_written_whole and shards is None and not method:  # a copy within one HDF5 file
                source.close()
                with open(output, "a") as own:
                    own._write(name, own[path], requested, virtual=virtual, overwrite=overwrite)
            else:
                store(target, name, top, requested, virtual=virtual, pyramid=method, overwrite=overwrite)


def _sizes(top: Node) -> list[tuple[int, int]]:
    """The number of axes and of bytes of each array."""
    sizes, members = {}, (group.find(name) for _, group, name in walk(top) if group.link(name) == HARD_LINK)
    for node in chain([top], members):
        if node.kind == "dataset":
            with suppress(RefusedContentError):  # the copy itself reports it
                info = node.describe()
                sizes[node.identity] = len(info.outer_shape or ()), math.prod(info.shape) * info.dtype.itemsize
    return list(sizes.values())
