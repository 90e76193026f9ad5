"""Decontamination: the passages of a benchmark, and the documents that hold one.

A dataset keeps the passages' hashes, not the benchmark.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Hashes, Indices, TextBuffer, strings
from goldline.errors import InputError, suggest
from goldline.matching.exact import BATCH_BYTES, fold_texts
from goldline.matching.words import Words
from goldline.sources.cells import as_text, is_nested
from goldline.sources.fetch.locate import SourceFile
from goldline.sources.readers.documents import read_documents
from goldline.sources.readers.records import Records, read_records

_SIEVE_BITS = 24


def write_passages(files: Sequence[SourceFile], columns: Sequence[str], size: int, out: Path) -> None:
    """Save the hash of each run of `size` words in any one cell, sorted."""
    found = [np.empty(0, np.uint64)]
    for file in files:
        for cells in _cells(file, columns):
            found += [
                Words.of(fold_texts(batch)).grams(size).hashes for batch in TextBuffer.of(cells).batches(BATCH_BYTES)
            ]
    if not len(hashes := np.unique(np.concatenate(found))):
        raise InputError(
            f"{files[0].name}: no text here has {size} words, so no document could match it. "
            "Lower `text.passage_words`, or remove this benchmark."
        )
    with out.open("wb") as target:
        np.save(target, hashes.astype("<u8"), allow_pickle=False)


def _records(file: SourceFile) -> Iterator[Records]:
    if not file.documents:
        yield from read_records(file.path, file.name)
    for document in file.documents:
        yield read_documents({document.name: document.path.read_bytes()})


def _cells(file: SourceFile, columns: Sequence[str]) -> Iterator[pa.Array]:
    wanted, seen = {name.strip().casefold() for name in columns}, set[str]()
    for records in _records(file):
        for problem in records.problems.drop_null().to_pylist():
            raise InputError(f"{file.name}: {problem}. Mend it, since a record that can't be read can't be guarded.")
        for name, column in zip(records.table.column_names, records.table.columns, strict=True):
            seen.add(name.casefold())
            if not wanted or name.casefold() in wanted:
                texts, nested = as_text(column), is_nested(column)
                yield texts.filter(pc.invert(nested))
                yield strings([" ".join(_leaves(json.loads(one))) for one in texts.filter(nested).to_pylist()])
    for name in sorted(wanted - seen):
        raise InputError(f'{file.name}: there is no column "{name}". {suggest(name, seen)}')


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _leaves(inner)


class ContaminationIndex:
    def __init__(self, passages: Mapping[str, Path], size: int) -> None:
        """`passages` has what `write_passages` saved, by the benchmark's name."""
        self._size = size
        self._hashes: dict[str, Hashes] = {name: np.load(path) for name, path in sorted(passages.items())}
        self._sieve = np.zeros(1 << _SIEVE_BITS, bool)
        for hashes in self._hashes.values():
            self._sieve[_mesh(hashes)] = True

    def matches(self, texts: TextBuffer, words: Words) -> list[str | None]:
        """For each folded text, the first passage that it shares with a benchmark."""
        grams, details = words.grams(self._size), list[str | None]([None] * len(texts))
        likely = np.flatnonzero(self._sieve[_mesh(grams.hashes)])
        for name, hashes in self._hashes.items():
            locations = np.searchsorted(hashes, grams.hashes[likely]) % len(hashes)
            shared = likely[hashes[locations] == grams.hashes[likely]]
            for row, place in zip(*np.unique(grams.owners[shared], return_index=True), strict=True):
                first = grams.firsts[shared[place]]
                passage = texts.data[words.starts[first] : words.stops[first + self._size - 1]].tobytes().decode()
                details[row] = details[row] or f'{name} also has "{passage}"'
        return details


def _mesh(hashes: Hashes) -> Indices:
    return (hashes >> np.uint64(64 - _SIEVE_BITS)).view(np.int64)
