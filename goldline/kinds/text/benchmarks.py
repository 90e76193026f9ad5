"""Decontamination: find the documents that share a passage with a benchmark.

A passage is a run of a fixed number of words. A dataset stores the hashes of the passages, not the benchmark itself.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Hashes, Indices, TextBuffer, strings
from goldline.errors import InputError, suggest
from goldline.kinds.fields import normalize_name
from goldline.matching.exact import BATCH_BYTES, fold_texts
from goldline.matching.words import Words
from goldline.sources.cells import as_text, is_nested
from goldline.sources.fetch.locate import SourceFile
from goldline.sources.readers.documents import read_documents
from goldline.sources.readers.records import Records, read_records

_PREFIX_BITS = 24


def write_passages(files: Sequence[SourceFile], columns: Sequence[str], passage_words: int, out: Path) -> None:
    """Save the sorted hashes of all passages in a benchmark's files. A passage never spans two cells."""
    batch_hashes = [np.empty(0, np.uint64)]
    for file in files:
        for texts in _read_texts(file, columns):
            for batch in TextBuffer.of(texts).batches(BATCH_BYTES):
                batch_hashes.append(Words.of(fold_texts(batch)).ngrams(passage_words).hashes)
    hashes = np.unique(np.concatenate(batch_hashes))
    if not len(hashes):
        raise InputError(
            f"{files[0].name}: no text here has {passage_words} words, so no document could match it. "
            "Lower `text.passage_words`, or remove this benchmark."
        )
    with out.open("wb") as target:
        np.save(target, hashes.astype("<u8"), allow_pickle=False)


class ContaminationIndex:
    """The passage hashes of one or more benchmarks, in which a batch of documents can be looked up at once."""

    def __init__(self, passage_files: Mapping[str, Path], passage_words: int) -> None:
        """Load the files that `write_passages` saved, which are given by benchmark name."""
        self._passage_words = passage_words
        self._hashes: dict[str, Hashes] = {name: np.load(path) for name, path in sorted(passage_files.items())}
        # This table of hash prefixes rules out most passages, so that only a few need a binary search.
        self._has_prefix = np.zeros(1 << _PREFIX_BITS, bool)
        for hashes in self._hashes.values():
            self._has_prefix[_hash_prefixes(hashes)] = True

    def find_matches(self, texts: TextBuffer, words: Words) -> list[str | None]:
        """Return, for each folded text, a ledger detail that quotes its first passage from a benchmark, or None."""
        passages = words.ngrams(self._passage_words)
        details: list[str | None] = [None] * len(texts)
        candidates = np.flatnonzero(self._has_prefix[_hash_prefixes(passages.hashes)])
        candidate_hashes = passages.hashes[candidates]
        for benchmark, hashes in self._hashes.items():
            # A hash above all others sorts past the end. The modulo maps it to index 0, where it doesn't match.
            positions = np.searchsorted(hashes, candidate_hashes) % len(hashes)
            matches = candidates[hashes[positions] == candidate_hashes]
            rows, first_matches = np.unique(passages.text_indices[matches], return_index=True)
            for row, first_match in zip(rows, first_matches, strict=True):
                first_word = passages.first_words[matches[first_match]]
                last_word = first_word + self._passage_words - 1
                passage = texts.data[words.starts[first_word] : words.stops[last_word]].tobytes().decode()
                details[row] = details[row] or f'{benchmark} also has "{passage}"'
        return details


def _hash_prefixes(hashes: Hashes) -> Indices:
    return (hashes >> np.uint64(64 - _PREFIX_BITS)).view(np.int64)


def _read_batches(file: SourceFile) -> Iterator[Records]:
    """Read a file of records, or a set of documents with one record each."""
    if not file.documents:
        yield from read_records(file.path, file.name)
    for document in file.documents:
        yield read_documents({document.name: document.path.read_bytes()})


def _read_texts(file: SourceFile, columns: Sequence[str]) -> Iterator[pa.Array]:
    """Yield the text of the named columns, or of all if none is named. The strings in a nested cell are joined."""
    wanted = set(map(normalize_name, columns))
    seen: set[str] = set()
    for records in _read_batches(file):
        if problems := records.problems.drop_null().to_pylist():
            raise InputError(
                f"{file.name}: {problems[0]}. Fix this record, or its text can't be kept out of the training data."
            )
        for name, column in zip(records.table.column_names, records.table.columns, strict=True):
            seen.add(name.casefold())
            if not wanted or name.casefold() in wanted:
                texts, nested = as_text(column), is_nested(column)
                yield texts.filter(pc.invert(nested))
                yield strings([" ".join(_find_strings(json.loads(cell))) for cell in texts.filter(nested).to_pylist()])
    if missing := wanted - seen:
        name = min(missing)
        raise InputError(f'{file.name}: there is no column "{name}". {suggest(name, seen)}')


def _find_strings(value: object) -> Iterator[str]:
    """Yield every string inside a JSON value, apart from the keys of objects."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _find_strings(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _find_strings(item)
