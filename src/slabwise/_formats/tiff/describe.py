"""The ArrayInfo of one series of pages."""

from __future__ import annotations

import importlib
import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base.foreign import import_extra
from slabwise._base.limits import MOST_FILTERED_CHUNK_BYTES
from slabwise._base.shapes import Shape, grid_of
from slabwise._codecs.filters import Filter, StoredFilter
from slabwise._formats.flat import contiguous
from slabwise._formats.info import NOTHING_WRITTEN, ArrayInfo, Chunks, addressable_sides
from slabwise._formats.json_text import as_shape
from slabwise._formats.tiff.attributes import nodata
from slabwise._formats.tiff.series import Series, geometry_of
from slabwise._native import Codec
from slabwise._stores.snapshot import Damage, Snapshot

MOST_SEGMENTS = 2**26  # strips or tiles, of one series
_CODECS = {
    5: Codec.lzw,
    8: Codec.gzip,
    32773: Codec.packbits,
    32946: Codec.gzip,
    34926: Codec.zstd,
    50000: Codec.zstd,
    50013: Codec.gzip,
}
_UNCOMPRESSED, _NO_PREDICTOR, _DIFFERENCES, _FLOAT_DIFFERENCES, _COMPLEX_INTEGERS = 1, 1, 2, 3, 5
_ROWS = 2  # in tifffile's five axes of a page: separate samples, depth, rows, columns, and adjacent samples


def describe(file: Snapshot, name: str, address: int, series: Series, refusal: str | None) -> ArrayInfo:
    page, shape = series.first, as_shape([*series.shape], "shape")
    dtype, is_swapped = series.found.dtype.newbyteorder("="), page.parent.byteorder == ">"
    whole = addressable_sides(shape, dtype.itemsize)
    refusal = refusal or _refusal(page)
    if not refusal and series.found.transform:
        refusal = "has a scale that only its maker's software and tifffile apply"
    if not refusal and (not all(shape) or series.start is not None):
        return contiguous(file, name, address, shape, dtype, series.start or 0, is_swapped=is_swapped)
    info = ArrayInfo(file, f"/{name}", address, shape, dtype, whole, True, Chunks(file, NOTHING_WRITTEN))
    axes = _page_axes(shape, page.shaped, series.count)
    if refusal or axes is None or not series.has_its_pages:
        info.refusal = (
            refusal or f"has the shape {shape}, which {len(series.found):,} pages of {page.shape} do not make"
        )
        return info
    others = [each for each in dict.fromkeys(series.pages) if each is not None and not series.is_like_first(each)]
    if any(geometry_of(other) != geometry_of(page) for other in others):
        info.refusal = "has pages that differ in their type or size, or in that of their strips or tiles"
    if refusal := info.refusal or next(filter(None, map(_refusal, others)), None):
        info.refusal = refusal
        return info

    segment = (1, 1, page.rowsperstrip, *page.shaped[3:])
    if page.is_tiled:
        segment = (1, page.tiledepth, page.tilelength, page.tilewidth, page.shaped[4])
    segment = as_shape([*map(int, segment)], "strip or tile", least=1)
    if math.prod(segment) * dtype.itemsize > MOST_FILTERED_CHUNK_BYTES:
        raise Damage(f"has strips or tiles of {segment}, which pass the limit of {MOST_FILTERED_CHUNK_BYTES:,} bytes")
    sides = tuple(side if own in axes else 1 for own, side in enumerate(segment))
    by_axis = {axis: sides[own] for own, axis in axes.items()}
    info.chunk_shape = tuple(by_axis.get(axis, 1) for axis in range(len(shape)))
    table = _locations(file, series, per_page := math.prod(grid_of(page.shaped, segment)))
    marks = {
        np.array(mark, dtype).tobytes() for each in set(series.pages) - {None} if (mark := nodata(each)) is not None
    }
    if len(marks) > 1 and (table[:, 0] < 0).any():
        info.refusal = "leaves out strips or tiles, and its pages disagree on the value that they stand for"
    fill = min(marks, default=b"")
    info.filters = _shown(page)

    codecs = _for_core(page, dtype, segment) if sides == segment and not others else None
    if codecs is None:
        _require_imagecodecs()
        storage = "pages that are stored in different ways" if others else _storage_in_words(page)
        info.delegate, info.delegation = "tifffile", f"the core has no decoder for {storage}"
        info.filters = info.filters or (StoredFilter(0, (), "packed"),)
        decoders = [_decoder(series, *each) for each in zip(series.frames, series.pages, strict=True)]
        decode = partial(_by_tifffile, decoders, per_page, sides, dtype)
        info.storage = Chunks(file, _native.listed_locations(table), decode, fill, is_reentrant=True)
        return info
    table[:, 2] = 0
    if not codecs:  # some writers count their padding
        np.minimum(table[:, 1], info.chunk_bytes, out=table[:, 1])
    info.storage = Chunks(
        file,
        _native.listed_locations(table),
        codecs,
        fill,
        is_swapped=is_swapped and page.predictor == _NO_PREDICTOR,
        trimmed_axis=-1 if page.is_tiled else axes.get(_ROWS, -1),
    )
    return info


def _refusal(page: Any) -> str | None:
    if page.dtype is None:
        return f"has samples of {page.bitspersample} bits in the format {page.sampleformat}, which cannot be read"
    if page.compression not in (_UNCOMPRESSED, *_CODECS):
        _require_imagecodecs()
        if page.compression not in importlib.import_module("tifffile").TIFF.DECOMPRESSORS:
            return f"has the compression {_name(page.compression)}, which neither slabwise nor imagecodecs decodes"
    return None


def _require_imagecodecs() -> None:
    import_extra("imagecodecs", "This kind of TIFF file", "tiff")


def _name(code: Any) -> str:
    return str(getattr(code, "name", code)).lower()


def _storage_in_words(page: Any) -> str:
    predictor = f" and the predictor {_name(page.predictor)}" * (page.predictor != _NO_PREDICTOR)
    return f"samples of {page.bitspersample} bits with the compression {_name(page.compression)}{predictor}"


def _shown(page: Any) -> tuple[StoredFilter, ...]:
    names = ["predictor"] * (page.predictor != _NO_PREDICTOR)
    if page.compression != _UNCOMPRESSED:
        names.append(_name(_CODECS.get(page.compression, page.compression)))
    return tuple(StoredFilter(0, (), name) for name in names)


def _page_axes(shape: Shape, page_shape: Shape, pages: int) -> dict[int, int] | None:
    """Map each page axis longer than 1 to an axis of the series. The series' leading axes count the pages."""
    own, theirs = ([axis for axis, size in enumerate(sizes) if size > 1] for sizes in (page_shape, shape))
    axes = dict(zip(reversed(own), reversed(theirs), strict=False))
    fits = len(axes) == len(own) and all(page_shape[mine] == shape[axis] for mine, axis in axes.items())
    return axes if fits and math.prod(shape) == pages * math.prod(page_shape) else None


def _locations(file: Snapshot, series: Series, per_page: int) -> NDArray[np.int64]:
    """A row for each strip or tile: its offset, its size and its number in the series."""
    if per_page * series.count > min(MOST_SEGMENTS, max(file.size, 2**20)):
        raise Damage(f"has {per_page * series.count:,} strips or tiles, which is past the limit or more than fit")
    if len(series.frames) != series.count:
        raise Damage(f"is damaged: it has {len(series.frames):,} of its {series.count:,} pages")
    table = np.zeros((series.count, per_page, 3), np.int64)
    for number, (frame, page) in enumerate(zip(series.frames, series.pages, strict=True)):
        if frame is None:
            continue
        if not series.is_like_first(page):  # or it would have the sizes of the first page's strips
            frame = frame.aspage()
        if frame.parent is not series.first.parent or min(len(frame.dataoffsets), len(frame.databytecounts)) < per_page:
            raise Damage(f"is damaged: page {number} does not say where its {per_page:,} strips or tiles are")
        table[number, :, 0], table[number, :, 1] = frame.dataoffsets[:per_page], frame.databytecounts[:per_page]
        if per_page == 1 and page.is_contiguous and not table[number, 0, 1]:  # it may be that of a sparse first page
            table[number, 0, 1] = page.nbytes
    if table.min() < 0:
        raise Damage("has an impossible address")
    table[..., 2] = np.arange(series.count * per_page).reshape(table.shape[:2])
    table[(table[..., :2] == 0).any(axis=-1), 0] = -1  # a sparse file leaves these out
    return table.reshape(-1, 3)


def _for_core(page: Any, dtype: np.dtype[Any], segment: Shape) -> tuple[Filter, ...] | None:
    """The filters with which the core decodes a page, or None if tifffile has to."""
    is_plain = page.bitspersample == 8 * dtype.itemsize and dtype.kind != "b" and page.sampleformat != _COMPLEX_INTEGERS
    if not is_plain or page.fillorder != 1 or page.is_subsampled:
        return None
    codecs = []
    if page.predictor != _NO_PREDICTOR:
        if (row_elements := segment[3] * segment[4]) >= 2**31:
            return None
        if page.predictor == _DIFFERENCES and dtype.kind in "iu":
            predictor = Codec.big_endian_predictor if page.parent.byteorder == ">" else Codec.predictor
        elif page.predictor == _FLOAT_DIFFERENCES and dtype.kind == "f":
            predictor = Codec.float_predictor
        else:
            return None
        codecs.append(Filter(predictor, dtype.itemsize, row_elements, segment[4]))
    if page.compression != _UNCOMPRESSED:
        if (codec := _CODECS.get(page.compression)) is None:
            return None
        codecs.append(Filter(codec))
    return tuple(codecs)


def _decoder(series: Series, frame: Any, page: Any) -> Any:
    if frame is None:
        return None
    if series.is_like_first(page):
        page, tables = series.first, frame.jpegtables
    else:
        tables = frame.aspage().jpegtables
    return partial(page.decode, jpegtables=tables or page.jpegtables, jpegheader=page.jpegheader, _fullsize=True)


def _by_tifffile(
    decoders: list[Any], per_page: int, sides: Shape, dtype: np.dtype[Any], data: bytes, number: int
) -> NDArray[np.uint8]:
    try:
        values = decoders[number // per_page](data, number % per_page)[0]
        return (
            np.ascontiguousarray(values[tuple(map(slice, sides[1:]))], dtype).reshape(math.prod(sides)).view(np.uint8)
        )
    except MemoryError:
        raise
    except Exception as error:  # each codec has its own kinds
        raise Damage(f"cannot be decoded by tifffile ({type(error).__name__}: {error!s:.200})") from None
