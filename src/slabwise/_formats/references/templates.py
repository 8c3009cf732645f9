"""The templates and generators of version 1. kerchunk hands them to Jinja; here they are data, and never code.

Between double braces may stand names, integers, quoted text, `+ - * // %`, and calls of a template with keywords.
"""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise._formats.json_text import MOST_JSON_BYTES, as_object, invalid
from slabwise._formats.references.limits import MOST_GENERATORS, MOST_NAME_BYTES, MOST_REFERENCES, MOST_TEXT_BYTES
from slabwise._stores.snapshot import Damage

Value: TypeAlias = bytes | NDArray[Any]  # text, or a column of integers or texts with a row for each reference
_BRACES = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_TOKENS = re.compile(
    r"""(?:[ \t]|[A-Za-z_]\w*+|[0-9]++\b|'[ -&(-\[\]-~]*+'|"[ !#-\[\]-~]*+"|[-+*/%(),=])*+""", re.ASCII
)
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_MOST_EXPRESSION_CHARACTERS, _MOST_DIMENSIONS, _LARGEST, _ROWS_AT_ONCE = 256, 32, 2**61, 2**12
_MOST_STEPS, _MOST_STEPS_IN_ALL = 2**10, 2**31


class Generated(NamedTuple):
    names: NDArray[np.bytes_]
    sources: NDArray[np.bytes_]
    offsets: NDArray[np.int64]
    lengths: NDArray[np.int64]  # -1 for a whole source


def _refused(template: str, cause: str) -> Damage:
    return Damage(f"has the template {template!r:.120}, which {cause}")


def _as_code(template: str) -> Damage:
    allowed = "Only names and integer arithmetic are filled in, and no template is run as code"
    return _refused(template, f"asks for more than slabwise does. {allowed}")


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


@lru_cache(256)
def _parsed(expression: str) -> ast.expr | None:
    if len(expression) > _MOST_EXPRESSION_CHARACTERS or not _TOKENS.fullmatch(expression):
        return None
    try:
        return ast.parse(expression, mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        return None


class _Expansion:
    """One template, with the templates that it calls."""

    def __init__(self, templates: Mapping[str, str], template: str) -> None:
        self._templates, self._template, self.steps = templates, template, 0

    def filled(self, template: str, names: Mapping[str, Value], *, is_called: bool = False) -> Value:
        """A called template sees only its keywords, as in kerchunk, so calls cannot go on without end."""
        if len(template) > MOST_NAME_BYTES:
            raise self._too_long()
        parts = _BRACES.split(template)
        if any(re.search(r"\{[{%#]", text) for text in parts[::2]):
            raise _as_code(template)
        values = [
            self._braced(part.strip(), names, is_called) if number % 2 else encoded(part)
            for number, part in enumerate(parts)
            if part or number % 2
        ]
        return reduce(self._joined, values or [b""])

    def _too_long(self) -> Damage:
        return _refused(self._template, f"passes the limit of {MOST_NAME_BYTES:,} bytes")

    def _joined(self, first: Value, second: Value) -> Value:
        both: Value = (
            first + second
            if isinstance(first, bytes) and isinstance(second, bytes)
            else np.strings.add(_as_text(first), _as_text(second))
        )
        if (len(both) if isinstance(both, bytes) else both.itemsize) > MOST_NAME_BYTES:
            raise self._too_long()
        return both

    def _braced(self, expression: str, names: Mapping[str, Value], is_called: bool) -> Value:
        is_name = expression in names or expression in self._templates  # a name may be a Python keyword
        return self._value(ast.Name(expression) if is_name else _parsed(expression), names, is_called)

    def _value(self, node: ast.expr | None, names: Mapping[str, Value], is_called: bool) -> Value:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise _refused(self._template, f"takes more steps than the limit of {_MOST_STEPS:,}")
        match node:
            case ast.Constant(str(text)):
                return encoded(text)
            case ast.Constant(number) if type(number) is int:
                return self._checked(np.array([float(number)]), np.array([min(number, _LARGEST)]))
            case ast.Name(name) if name in names:
                return names[name]
            case ast.Name(name) | ast.Call(ast.Name(name)) if is_called or name not in self._templates:
                raise _refused(self._template, f"uses the unknown name {name!r:.40}")
            case ast.Name(name):
                return self.filled(self._templates[name], {}, is_called=True)
            case ast.Call(ast.Name(name), [], keywords) if all(each.arg for each in keywords):
                given = {str(each.arg): self._value(each.value, names, False) for each in keywords}
                return _as_text(self.filled(self._templates[name], given, is_called=True))
            case ast.UnaryOp(ast.USub(), operand):
                return self._value(ast.BinOp(ast.Constant(0), ast.Sub(), operand), names, is_called)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                first, second = (self._integers(self._value(each, names, is_called)) for each in (left, right))
                if isinstance(sign, ast.FloorDiv | ast.Mod) and not second.all():
                    raise _refused(self._template, "divides by zero")
                return self._checked(_OPERATORS[type(sign)](first * 1.0, second), _OPERATORS[type(sign)](first, second))
        raise _as_code(self._template)

    def _integers(self, value: Value) -> NDArray[np.int64]:
        if isinstance(value, bytes) or value.dtype.kind != "i":
            raise _as_code(self._template)
        return value

    def _checked(self, rough: NDArray[np.float64], exact: NDArray[np.int64]) -> NDArray[np.int64]:
        if np.abs(rough).max() >= _LARGEST:
            raise _refused(self._template, "gives a number that is too large")
        return exact


def _as_text(value: Value) -> NDArray[np.bytes_]:
    """As an array of byte strings of the least width."""
    if isinstance(value, bytes):
        return np.array([value])
    if value.dtype.kind == "S":
        return value
    least, most = int(value.min()), int(value.max())
    width = f"S{max(len(str(least)), len(str(most)))}"
    if most - least < len(value) // 2:  # as indices repeat, spelling each once is several times as fast
        return np.arange(least, most + 1).astype(width).take(value - least)
    return value.astype(width)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and "\0" not in value  # NumPy would drop a trailing NUL


class Templates:
    def __init__(self, templates: Any) -> None:
        self._templates = as_object(templates or {}, "templates")
        for text in self._templates.values():
            if not _is_text(text):
                raise invalid("template", text)

    def source(self, url: str) -> str:
        """Without templates, kerchunk takes braces literally."""
        if not self._templates or "{{" not in url:
            return url
        value = _Expansion(self._templates, url).filled(url, {})
        return (value if isinstance(value, bytes) else _as_text(value).item()).decode(errors="surrogatepass")

    def generate(self, generators: Any) -> Iterator[Generated]:
        """The generated references, in batches. All generators are checked against the limits before any runs."""
        if not isinstance(generators, list):
            raise invalid("list of generators", generators)
        if len(generators) > MOST_GENERATORS:
            raise Damage(f"has {len(generators):,} generators; the limit is {MOST_GENERATORS:,}")
        made = [_Generator(as_object(each, "generator"), self._templates) for each in generators]
        if (count := sum(each.count for each in made)) > MOST_REFERENCES:
            raise Damage(f"generates {min(count, 10**30):,} references; the limit is {MOST_REFERENCES:,}")
        text_bytes = steps = 0
        for each in filter(lambda each: each.count, made):
            ends = each.rows(np.array([0, each.count - 1]))
            text_bytes += each.count * (ends.names.itemsize + ends.sources.itemsize)
            steps += each.count * each.steps
        if text_bytes > MOST_TEXT_BYTES:
            raise Damage(f"generates {text_bytes:,} bytes of text; the limit is {MOST_TEXT_BYTES:,}")
        if steps > _MOST_STEPS_IN_ALL:
            raise Damage(f"has generators that take {steps:,} steps; the limit is {_MOST_STEPS_IN_ALL:,}")
        for each in made:
            for start in range(0, each.count, _ROWS_AT_ONCE):
                yield each.rows(np.arange(start, min(start + _ROWS_AT_ONCE, each.count)))


class _Generator:
    """It has a row for each combination of its dimensions' values."""

    def __init__(self, fields: dict[str, Any], templates: Mapping[str, str]) -> None:
        self._fields, self._templates, self.steps = fields, templates, 0
        if ("offset" in fields) != ("length" in fields):
            raise Damage("is damaged: a generator needs both an offset and a length, or neither")
        dimensions = as_object(fields.get("dimensions"), "generator's dimensions")
        if len(dimensions) > _MOST_DIMENSIONS:
            raise Damage(f"has a generator with {len(dimensions):,} dimensions; the limit is {_MOST_DIMENSIONS}")
        self._dimensions = {name: _dimension(each) for name, each in dimensions.items()}
        self.count = math.prod(map(len, self._dimensions.values()))

    def rows(self, numbers: NDArray[np.int64]) -> Generated:
        names, left, self.steps = {}, numbers, 0
        for name, values in reversed(self._dimensions.items()):
            left, places = np.divmod(left, len(values))
            names[name] = values.start + values.step * places if isinstance(values, range) else values[places]
        texts = [_as_text(self._filled(field, names)) for field in ("key", "url")]
        extent = [self._numbers(field, names) for field in ("offset", "length") if field in self._fields]
        extent = extent or [np.zeros(1, np.int64), np.full(1, -1, np.int64)]
        return Generated(*(np.ascontiguousarray(np.broadcast_to(each, numbers.shape)) for each in (*texts, *extent)))

    def _filled(self, field: str, names: Mapping[str, Value]) -> Value:
        template = self._fields.get(field)
        template = str(template) if type(template) is int else template
        if not isinstance(template, str) or not _is_text(template):
            raise invalid(f"generator's {field}", template)
        value = (expansion := _Expansion(self._templates, template)).filled(template, names)
        self.steps += expansion.steps
        return value

    def _numbers(self, field: str, names: Mapping[str, Value]) -> NDArray[np.int64]:
        value = self._filled(field, names)
        try:
            numbers = (np.array([value]) if isinstance(value, bytes) else value).astype(np.int64, copy=False)
            if numbers.min() >= 0 and numbers.max() < _LARGEST:
                return numbers
        except (ValueError, OverflowError):
            pass
        raise _refused(str(self._fields[field]), f"gives no valid {field}")


def _dimension(given: Any) -> range | NDArray[Any]:
    def are_numbers(values: Any) -> bool:
        return all(type(each) is int and abs(each) < _LARGEST for each in values)

    if isinstance(given, dict):
        ends = given.get("start", 0), given.get("stop"), given.get("step", 1)
        if are_numbers(ends) and ends[2]:
            return range(*ends)  # type: ignore[arg-type]
    elif isinstance(given, list) and are_numbers(given):
        return np.array(given, np.int64)
    elif isinstance(given, list) and all(map(_is_text, given)):
        texts = list(map(encoded, given))
        if (width := max(map(len, texts))) <= MOST_NAME_BYTES and width * len(texts) <= MOST_JSON_BYTES:
            return np.array(texts)
    raise invalid("generator's dimension", given)
