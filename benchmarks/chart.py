"""Draw the speed-ups in the tables of docs/benchmarks.md as docs/benchmarks.svg: `python -m benchmarks.chart`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from html import escape
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
_SUITES = {"read": "#1f6fb2", "remote": "#b2561f", "xarray": "#2c8a57", "batch": "#7a4fb0"}
_WIDTH, _ROW, _LEFT, _PER_DOUBLING = 880, 18, 470, 50
_TICKS = (1, 2, 4, 8, 16, 32, 64)


def _speed_ups(text: str) -> Iterator[tuple[str, str, str, float]]:
    """The suite, the case, the fastest peer and the ratio."""
    for suite, rows in re.findall(r"^\| (\w+) \| slabwise .*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE):
        for row in rows.splitlines() if suite in _SUITES else ():
            case, _, peers, ratio = row.strip("| ").split(" | ")[:4]
            yield suite, case.replace("`", ""), re.split("[,:]", peers)[0], float(ratio.removesuffix("x"))


def _x(ratio: float) -> int:
    return round(_LEFT + _PER_DOUBLING * math.log2(ratio))


def draw(text: str) -> str:
    bars = list(_speed_ups(text))
    bottom = _ROW * (len(bars) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 24}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LEFT}" y="18" font-weight="bold">Speed-up over the fastest peer</text>',
    ]
    for tick in _TICKS:
        parts.append(f'<path d="M{_x(tick)} 28V{bottom}" stroke="{"#333" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{_x(tick)}" y="{bottom + 15}" text-anchor="middle">{tick}x</text>')
    for number, (suite, case, peer, ratio) in enumerate(bars):
        y, (start, stop) = _ROW * (number + 2) - 4, sorted((_LEFT, _x(ratio)))
        parts.append(f'<text x="{_x(0.5) - 8}" y="{y + 11}" text-anchor="end">{escape(f"{suite}: {case}")}</text>')
        parts.append(f'<rect x="{start}" y="{y}" width="{max(stop - start, 1)}" height="13" fill="{_SUITES[suite]}"/>')
        parts.append(f'<text x="{stop + 5}" y="{y + 11}">{ratio:.1f}x {escape(peer)}</text>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    PAGE.with_suffix(".svg").write_text(draw(PAGE.read_text()))
