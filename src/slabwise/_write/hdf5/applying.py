"""Making a Change that has been planned."""

from __future__ import annotations

from h5py import h5o

from slabwise._base.errors import BadValueError
from slabwise._formats.hdf5.file import encode
from slabwise._write.hdf5 import referents
from slabwise._write.hdf5.change import Change
from slabwise._write.hdf5.dimensions import attach_all
from slabwise._write.hdf5.names import has_other_names, is_link, label_of
from slabwise._write.values.sinks import in_one_graph


def apply(change: Change, subject: str) -> None:
    writer = change.writer
    attach_all(change)
    referred = _still_referred_to(change)
    with writer.changing(subject):
        if referred:
            referents.keep_without_names(writer, referred)
        kept = []  # libhdf5 frees an object's space only once it is closed
        for target in change.to_delete:
            if change.reads_itself and not is_link(writer, target):
                kept.append(h5o.open(writer.handle, target))
            writer.unlink(target)
        with in_one_graph():
            for step in (*change.steps, *change.later):
                step()
                writer.checkpoint()
        change.attachments.store()
        kept.clear()


def _still_referred_to(change: Change) -> set[str]:
    """The paths that this change deletes although a remaining object reference points to them."""
    if not change.to_delete or not change.writer.may_have_references:
        return set()

    def will_delete(path: str) -> bool:
        return change.will_delete(target := encode(path)) and not has_other_names(change.writer, target)

    pairs = referents.referents(change.writer, change.root)
    holders = {path: holder for holder, path in pairs if will_delete(path) and not will_delete(holder)}
    for path, holder in holders.items():
        if change.overwrite is True and change.is_taken(encode(path)):
            raise BadValueError(
                f"{label_of(change.writer, path)} would have to be written anew, but a reference in {holder} leads "
                'to the old one. Assign to it within its maxshape, or give that up with overwrite="all".'
            )
    return set(holders)
