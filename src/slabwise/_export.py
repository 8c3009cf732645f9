"""A View, or an array in memory, streamed to a .npy, .csv or .png file."""

from __future__ import annotations

import csv
import io
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise import _system
from slabwise._api import writing
from slabwise._api.view import View
from slabwise._arrays import spill
from slabwise._base.errors import BadTypeError, BadValueError, Error, from_os_error
from slabwise._base.progress import Report
from slabwise._base.shapes import slab_shape
from slabwise._formats import npy
from slabwise._formats.pictures import Style

if TYPE_CHECKING:
    from slabwise._write.values.array import Values as StoredValues

Values: TypeAlias = View | NDArray[Any]
_COLOUR_TYPES: dict[tuple[int, ...], int] = {(3,): 2, (4,): 6}  # PNG's RGB and RGBA
_INDEXED = 3
_CELLS_AT_ONCE = 2**14  # text and floats are many times larger than the values


def write(view: Values, output: Path, report: Report, *, source: Path, **options: Any) -> None:
    """Write to a temporary file and rename it, so that the output appears only when complete."""
    if output.exists() and source.exists() and output.samefile(source):
        raise BadValueError(f"{output} is the file being read. Choose another output.")
    target = output.resolve()
    draft = target.with_name(f".slabwise-{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            WRITERS[output.suffix.lower()](view, file, report, **options)
        _system.replace(str(draft), str(target))
    except Error:
        raise
    except OSError as error:
        raise from_os_error(error, f"Cannot write {output}") from None
    finally:
        if draft.exists():
            draft.unlink()


def _blocks(view: Values, report: Report) -> Iterator[tuple[tuple[slice, ...], NDArray[Any]]]:
    for where, block in view.blocks(max_bytes=spill.block_bytes()) if isinstance(view, View) else [((), view)]:
        yield where, block
        report(block.nbytes)


def write_npy(view: Values, file: IO[bytes], report: Report) -> None:
    if view.dtype.hasobject:
        raise BadTypeError("A .npy file holds strings of varying length or ragged data only as a pickle. Write .csv.")
    if isinstance(view, View):
        writing.numpy_files.write_npy(file, _stored(view), os.path.dirname(file.name))  # which reports to `progress`
    else:
        dtype = npy.plain_dtype(view.dtype)
        file.write(npy.header_for(view.shape, dtype) + view.astype(dtype, copy=False).tobytes())


def _stored(view: View) -> StoredValues:
    """The View's values for the writer, in the View's dtype, which is float32 for HDF5's bfloat16."""
    values = view._as_values()
    return values if values.dtype == view.dtype else values.as_dtype(view.dtype, view._tracker.label)


def _slabs(view: Values, file: IO[bytes]) -> Iterator[tuple[int, NDArray[Any]]]:
    """Blocks in C order, each with the index of its first column."""
    if not isinstance(view, View):
        yield 0, view
    elif view.size:
        from slabwise._write.values import blocks

        values = _stored(view)
        most = max(blocks.block_elements(values, values.dtype) // 4, *view.shape[2:], 1)  # whole pixels
        with ExitStack() as stack:
            cuts, folder = blocks.slab_cuts(values, most), os.path.dirname(file.name)
            values, places = blocks.block_places(values, cuts, most, folder, stack)
            yield from ((where[1].start, values.read(where)) for where in places)


def _row_pieces(view: Values, file: IO[bytes], report: Report) -> Iterator[tuple[NDArray[Any], bool, bool]]:
    """Whole rows, or parts of one long row, in order; each with whether it starts and ends its rows."""
    for left, slab in _slabs(view, file):
        few_rows, few_columns = slab_shape(slab.shape[:2], _CELLS_AT_ONCE)
        for row in range(0, len(slab), few_rows):
            for column in range(0, slab.shape[1], few_columns):
                piece = slab[row : row + few_rows, column : column + few_columns]
                yield piece, left + column == 0, left + column + piece.shape[1] == view.shape[1]
                report(piece.nbytes)


def _cell(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return " ".join(map(_cell, value.flat)) if isinstance(value, np.ndarray) else str(value)


def write_csv(view: Values, file: IO[bytes], report: Report) -> None:
    names = view.dtype.names
    if view.ndim > (1 if names else 2):
        limit = "records along one axis" if names else "at most two axes"
        raise BadValueError(
            f"A .csv file holds {limit}, but the slice has shape {view.shape}. Fix an axis, or use .npy."
        )

    def write_rows(rows: Any, ending: str) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        file.write((text.getvalue()[:-1] + ending).encode(errors="backslashreplace"))

    padding: Any = (..., *[None] * (2 - view.ndim))
    if names:
        write_rows([map(_cell, names)], "\n")
    for piece, _, ends_row in _row_pieces(view[padding], file, report):
        if names:
            rows = [[_cell(record[name]) for name in names] for record in piece[:, 0]]
        elif piece.dtype.kind in "biufc":
            rows = piece.astype(str).tolist()
        else:
            rows = [list(map(_cell, row)) for row in piece]
        write_rows(rows, "\n" if ends_row else ",")


def write_png(view: Values, file: IO[bytes], report: Report, style: Style | None = None) -> None:
    """NaN takes the colour of the lowest values. uint8 RGB and RGBA stay as they are."""
    style = style or Style()
    colour_type = _COLOUR_TYPES.get(view.shape[2:], 0) if view.dtype == np.uint8 else 0
    if (view.ndim != 2 and not colour_type) or not view.size or max(view.shape) >= 2**31:
        raise BadValueError(f"A .png image needs two axes that are not empty, but the slice has shape {view.shape}.")
    if view.dtype.kind not in "biuf":
        raise BadTypeError(f"A .png image needs real numbers, but the slice has dtype {view.dtype}.")

    if colour_type and style.is_given:
        raise BadValueError("This slice holds colours, so it takes no range, log or colour map. Pick one channel.")

    def write_chunk(kind: bytes, data: bytes) -> None:
        file.write(struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data)))

    blocks = (block for _, block in _blocks(view, lambda done: report(done / 2)))
    limits, palette = None if colour_type else style.limits(blocks, view.size), style.palette()
    file.write(b"\x89PNG\r\n\x1a\n")
    write_chunk(
        b"IHDR", struct.pack(">IIBBBBB", view.shape[1], view.shape[0], 8, _INDEXED if palette else colour_type, 0, 0, 0)
    )
    if palette:
        write_chunk(b"PLTE", palette)
    compressor = zlib.compressobj(3)
    for piece, starts_row, _ in _row_pieces(view, file, lambda done: report(done / 2 if limits else done)):
        rows = (style.levels(piece, *limits) if limits else piece).reshape(len(piece), -1)
        if data := compressor.compress(np.pad(rows, ((0, 0), (int(starts_row), 0))).tobytes()):  # filter type 0
            write_chunk(b"IDAT", data)
    write_chunk(b"IDAT", compressor.flush())
    write_chunk(b"IEND", b"")


WRITERS: dict[str, Callable[..., None]] = {
    ".npy": write_npy,
    ".csv": write_csv,
    ".png": write_png,
}
