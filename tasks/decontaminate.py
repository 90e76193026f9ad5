"""Decontamination: find the train rows that share a passage with a benchmark. It is a part of the split stage.

A passage is a run of a fixed number of words. Many questions and prompts are shorter than that, so for every kind but
documents a short cell also matches a row, or some lines of one, that loosely equals it. A dataset stores only hashes.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from goldline.arrays import Hashes, Indices, TextBuffer, strings
from goldline.engine import marks
from goldline.errors import InputError, suggest
from goldline.kinds.fields import normalize_name
from goldline.kinds.protocol import AttachedFiles, Attachment
from goldline.kinds.settings import Benchmark
from goldline.matching.exact import BATCH_BYTES, fold_texts
from goldline.matching.words import Words
from goldline.progress import SILENT, Progress
from goldline.schemas.folding import fold_loosely
from goldline.schemas.manifest import STREAM, Json
from goldline.schemas.nested import escape_surrogates, find_leaves
from goldline.sources.cells import as_text, is_nested
from goldline.sources.fetch.locate import SourceFile, is_remote, locate_source
from goldline.sources.fetch.skipped import warn_about_empty
from goldline.sources.readers.documents import read_documents
from goldline.sources.readers.entries import EmptyFileError
from goldline.sources.readers.options import ignore_warning
from goldline.sources.readers.records import Records, inspect_file, read_records
from goldline.tasks.plan import Plan

BENCHMARK_ROLE = "benchmark"
MIN_SHORT_CELL_WORDS = 3
"""A cell with fewer words, such as "yes" or a label, would match unrelated rows."""
_PREFIX_BITS = 24
_WORD = re.compile(r"[^\W_]+")


def check_benchmark_paths(plan: Plan) -> None:
    """Fail if a local benchmark that the recipe names is missing."""
    for number, benchmark in enumerate(plan.kind.match_settings.decontaminate):
        if not is_remote(benchmark.path):
            with plan.locations.error_context(plan.recipe.kind, "decontaminate", number):
                _locate_benchmark(benchmark, plan, SILENT)


def attach_benchmarks(plan: Plan, progress: Progress) -> list[Attachment]:
    """Return the passage hashes of each benchmark in `decontaminate`, as an attachment."""
    attachments: dict[str, Attachment] = {}
    for number, benchmark in enumerate(plan.kind.match_settings.decontaminate):
        with plan.locations.error_context(plan.recipe.kind, "decontaminate", number):
            files = _inspect_files(_locate_benchmark(benchmark, plan, progress), progress)
        label = files[0].name
        if len(files) > 1:
            label += f" and {len(files) - 1} more"
        if label in attachments:
            label += f" ({number + 1})"
        paths = [part.path for file in files for part in file.documents or [file]]
        write = partial(_write_benchmark, number, files, plan)
        settings: Json = [benchmark.columns, repr(files[0].options)]
        attachments[label] = Attachment(BENCHMARK_ROLE, label, ".npy", paths, write, settings)
    return list(attachments.values())


def drop_contaminated(rows: pa.Table, attached: AttachedFiles, plan: Plan) -> pa.Table:
    """Drop each train row of a shard whose text shares a passage with a benchmark."""
    passage_files = {label: file.path for (role, label), file in attached.items() if role == BENCHMARK_ROLE}
    if not passage_files:
        return rows
    index = ContaminationIndex(passage_files, plan.kind.match_settings.passage_words)
    details: list[str | None] = []
    texts = plan.kind.match_texts(rows)
    for batch in TextBuffer.of(texts).batches(BATCH_BYTES):
        folded = fold_texts(batch)
        details += index.find_matches(folded, Words.of(folded))
    if _matches_short_cells(plan):
        pairs = zip(details, texts.fill_null("").to_pylist(), strict=True)
        details = [detail or index.find_short_cell(text) for detail, text in pairs]
    is_train = pc.equal(rows["split"], "train")
    return marks.drop(rows, "split", "contaminated", pc.if_else(is_train, strings(details), None))


def _matches_short_cells(plan: Plan) -> bool:
    return plan.kind.layout != STREAM


def _hash_short_cell(text: str) -> int:
    return xxh3_64_intdigest(fold_loosely(text).encode())


def _locate_benchmark(benchmark: Benchmark, plan: Plan, progress: Progress) -> list[SourceFile]:
    return locate_source(benchmark, plan.locations.folder, plan.cache.root, progress, reads_documents=True)


def _inspect_files(files: Sequence[SourceFile], progress: Progress) -> list[SourceFile]:
    """Return a benchmark's files that have records. The readers' warnings are given here, where nothing is cached."""
    empty_names = []
    for file in files:
        try:
            if not file.documents:
                inspect_file(file.path, file.name, file.options, progress.warn)
        except EmptyFileError:
            empty_names.append(file.name)
            if len(empty_names) == len(files):
                raise
    warn_about_empty(empty_names, progress)
    return [file for file in files if file.name not in empty_names]


def _write_benchmark(number: int, files: Sequence[SourceFile], plan: Plan, out: Path) -> None:
    settings = plan.kind.match_settings
    with plan.locations.error_context(plan.recipe.kind, "decontaminate", number):
        columns = settings.decontaminate[number].columns
        write_passages(files, columns, settings.passage_words, _matches_short_cells(plan), out)


def write_passages(
    files: Sequence[SourceFile], columns: Sequence[str], passage_words: int, with_short_cells: bool, out: Path
) -> None:
    """Save the sorted hashes of all passages in a benchmark's files. A passage never spans two cells."""
    batch_hashes = [np.empty(0, np.uint64)]
    for file in files:
        for texts in _read_texts(file, columns):
            for batch in TextBuffer.of(texts).batches(BATCH_BYTES):
                words = Words.of(fold_texts(batch))
                batch_hashes.append(words.ngrams(passage_words).hashes)
                if with_short_cells:
                    is_short = (words.counts >= MIN_SHORT_CELL_WORDS) & (words.counts < passage_words)
                    cells = batch.array().filter(is_short).to_pylist()
                    batch_hashes.append(np.array([_hash_short_cell(cell) for cell in cells], np.uint64))
    hashes = np.unique(np.concatenate(batch_hashes))
    if not len(hashes):
        needed = MIN_SHORT_CELL_WORDS if with_short_cells else passage_words
        advice = "Check its `columns`" if with_short_cells else "Lower `passage_words`"
        raise InputError(
            f"{files[0].name}: no text here has {needed} words, so no row could match it. "
            f"{advice}, or remove this benchmark."
        )
    with out.open("wb") as target:
        np.save(target, hashes.astype("<u8"), allow_pickle=False)


class ContaminationIndex:
    """The passage hashes of one or more benchmarks, in which a batch of texts can be looked up at once."""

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

    def find_short_cell(self, text: str) -> str | None:
        """Return a ledger detail if the text, or a run of its lines, loosely equals a benchmark's short cell."""
        for part in dict.fromkeys([text, *_list_line_runs(text, self._passage_words)]):
            part_hash = np.uint64(_hash_short_cell(part))
            for benchmark, hashes in self._hashes.items():
                if hashes[np.searchsorted(hashes, part_hash) % len(hashes)] == part_hash:
                    return f'{benchmark} also has "{" ".join(part.split())}"'
        return None


def _list_line_runs(text: str, max_words: int) -> Iterator[str]:
    """Yield each line, and each run of lines with at most `max_words` words. A turn or a value may have several."""
    lines = [line for line in text.splitlines() if line.strip()]
    word_counts = [len(_WORD.findall(line)) for line in lines]
    for start, line in enumerate(lines):
        yield line
        # A line may have no words, as a code fence has none, so the number of lines needs a limit too.
        for stop in range(start + 2, min(start + 2 * max_words, len(lines)) + 1):
            if sum(word_counts[start:stop]) > max_words:
                break
            yield "\n".join(lines[start:stop])


def _hash_prefixes(hashes: Hashes) -> Indices:
    return (hashes >> np.uint64(64 - _PREFIX_BITS)).view(np.int64)


def _read_batches(file: SourceFile) -> Iterator[Records]:
    """Read a file of records, or a set of documents with one record each."""
    if not file.documents:
        yield from read_records(file.path, file.name, file.options, ignore_warning)
    for document in file.documents:
        yield read_documents({document.name: document.path.read_bytes()}, file.options)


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
                yield strings([_join_strings(cell) for cell in texts.filter(nested).to_pylist()])
    if missing := wanted - seen:
        name = min(missing)
        raise InputError(f'{file.name}: there is no column "{name}". {suggest(name, seen)}')


def _join_strings(cell: str) -> str | None:
    return escape_surrogates(" ".join(leaf for leaf in find_leaves(json.loads(cell)) if isinstance(leaf, str)))
