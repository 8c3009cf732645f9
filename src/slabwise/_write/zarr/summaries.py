"""Consolidated metadata: a group's summary of all the documents below it, which other libraries trust blindly.

A save removes the summaries above it before it changes anything, and afterwards rebuilds them from the store. So a
crash leaves no stale summary, and one that another program left stale is repaired.
"""

from __future__ import annotations

import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from slabwise._base.errors import Error
from slabwise._formats.json_text import MOST_JSON_BYTES
from slabwise._formats.zarr.hierarchy import DRAFT, joined
from slabwise._formats.zarr.metadata import SUMMARY
from slabwise._write.zarr.documents import Document, summary_of, without_summary
from slabwise._write.zarr.store import WritableStore
from slabwise._write.zarr.target import Outcome

MOST_OTHERS = 100  # nodes that a save looks at besides its own; a larger group loses its summary
_MOST_BYTES, _TRIES = MOST_JSON_BYTES // 2, 100
_WAIT_S = 0.01  # the backoff grows by this with each conflict
_jitter = random.SystemRandom()


@contextmanager
def renewed(store: WritableStore, outcome: Outcome, replace: Callable[[str, Document], None]) -> Iterator[None]:
    """Around the changes. `replace` stores a group's document at once. An old group without a summary gets none."""
    wanted = {""} if outcome.is_new_store else set()
    for group in outcome.groups:
        if (document := store.document(group)) and document.get(SUMMARY):
            wanted.add(group)
            replace(group, without_summary(document))
    yield
    for group in reversed(outcome.groups):
        if group in wanted or (store.document(group) or {}).get(SUMMARY):  # another save may have made one meanwhile
            _renew(store, group, MOST_OTHERS + len(outcome.documents), replace)


def _renew(store: WritableStore, group: str, most_nodes: int, replace: Callable[[str, Document], None]) -> None:
    """Not every store has locks, so whoever writes a summary then checks that it is still true."""
    for attempt in range(_TRIES):
        if attempt > 1:  # the first writes and the second checks, so another writer has interfered
            time.sleep(_jitter.uniform(0, (attempt - 1) * _WAIT_S))
        members = _members(store, group, most_nodes)
        document = store.document(group)
        summary = None if members is None or document is None else summary_of(document, members)
        summary = summary if len(json.dumps(summary)) <= _MOST_BYTES else None
        if document is None or json.dumps(document.get(SUMMARY) or None) == json.dumps(summary):
            return
        replace(group, without_summary(document) | ({SUMMARY: summary} if summary and attempt < _TRIES - 1 else {}))


def _members(store: WritableStore, group: str, most_nodes: int) -> dict[str, Document] | None:
    """None if the group is too large, or has a member that cannot be read."""
    found: dict[str, Document] = {}
    level = [group]
    try:
        while level:
            # zarr-python overlooks members unless those of one group follow each other.
            listed = zip(level, store.each(store.objects.folders, level), strict=True)
            nodes = [
                joined(above, name) for above, names in listed for name in sorted(names) if not name.startswith(DRAFT)
            ]
            if (most_nodes := most_nodes - len(nodes)) < 0:
                return None
            level = []
            for node, document in zip(nodes, store.each(store.document, nodes), strict=True):
                if document and document.get("node_type") == "group":
                    level.append(node)
                if document:
                    found[node.removeprefix(f"{group}/")] = document
    except Error:
        return None
    return found
