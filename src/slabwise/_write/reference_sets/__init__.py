"""Writing kerchunk's JSON. docs/references.md describes what is stored."""

from slabwise._write.reference_sets.saving import save as save
