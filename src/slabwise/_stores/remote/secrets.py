"""Keeping credentials out of the messages of other libraries."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from slabwise._stores.remote.url import Url

VARIABLES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for item in value.values():
            yield from _texts(item)
    elif isinstance(value, str | bytes):
        yield from re.split(r"""[\s"'&=,:@\\]+""", value if isinstance(value, str) else value.decode("latin-1"))


def without_secrets(text: str, url: Url) -> str:
    """A library's message without addresses, or any word from the options, the query or the store's variables."""
    variables = {name: value for name, value in os.environ.items() if name.startswith(tuple(VARIABLES.values()))}
    given = url.options, variables, url.user, url.query, unquote(f"{url.user}&{url.query}")
    text = re.sub(r"\w+://\S+", "...", text)
    for secret in sorted((word for each in given for word in _texts(each) if len(word) >= 4), key=len, reverse=True):
        text = text.replace(secret, "...")
    return text
