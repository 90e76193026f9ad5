"""The `text` kind, as the stages see it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import TextBuffer, contiguous, offsets_from_lengths, strings
from goldline.engine import marks
from goldline.errors import InputError
from goldline.kinds.fields import BLANK, Field, read_fields
from goldline.kinds.guessing import Fit, Guess, Sample
from goldline.kinds.protocol import AttachedFiles, Attachment, Checked, Encoded, Keys, Kind
from goldline.kinds.text import ids
from goldline.kinds.text.benchmarks import ContaminationIndex, write_passages
from goldline.kinds.text.settings import TextSettings
from goldline.matching import exact, sketches
from goldline.matching.words import Words
from goldline.progress import SILENT, Progress
from goldline.schemas.manifest import STREAM, Json
from goldline.schemas.recipe import RecipeLocations
from goldline.schemas.tables import TARGETS
from goldline.sources.fetch.locate import SourceFile, is_remote, locate_source
from goldline.store.dataset import Dataset
from goldline.tokenizing.encoder import Encoder

if TYPE_CHECKING:
    from pandera.pyarrow import DataFrameSchema

BENCHMARK = "benchmark"

FIELDS = (
    Field("id", ("doc_id",), trimmed=True),
    Field("text", ("content", "code"), required=True, instead="input_ids", may_be_blank=True),
    Field("input_ids", ("token_ids",), nested=True, stored=False),
)


class Text(Kind):
    Settings = TextSettings
    settings: TextSettings
    fields = FIELDS
    shard_rows = 200_000
    layout = STREAM
    small_model = "HuggingFaceTB/SmolLM2-135M"
    reads_documents = True
    token_ids_field = "input_ids"
    large_group_advice = "change `text.separator`, or set it to null: ids that agree up to it form a group"

    def __init__(self, settings: TextSettings, locations: RecipeLocations) -> None:
        super().__init__(settings, locations)
        self.group_settings = settings.separator
        self.similarity: float | None = settings.similarity if settings.near_duplicates else None

    def cache_settings(self) -> dict[str, Json]:
        return self.settings.model_dump(exclude={"decontaminate"})

    def schema(self) -> DataFrameSchema:
        from pandera.pyarrow import Check, Column, DataFrameSchema

        whole_numbers = Check(
            lambda data: pc.match_substring_regex(data.table[data.key], ids.WELL_FORMED),
            error="is not a list of whole numbers from 0",
        )
        either = Check(
            lambda data: pc.or_(pc.is_valid(data.table["text"]), pc.is_valid(data.table["input_ids"])),
            error="text is missing",
        )
        columns = {field.name: Column(pa.string(), nullable=True) for field in FIELDS}
        return DataFrameSchema(columns | {"input_ids": Column(pa.string(), whole_numbers, nullable=True)}, either)

    def check_paths(self, cache: Path) -> None:
        for number, benchmark in enumerate(self.settings.decontaminate):
            if not is_remote(benchmark.path):
                self._locate(number, cache, SILENT)

    def attachments(self, wanted: Sequence[str], cache: Path, progress: Progress) -> list[Attachment]:
        found: dict[str, Attachment] = {}
        for number, benchmark in enumerate(self.settings.decontaminate):
            files = self._locate(number, cache, progress)
            label = files[0].name + f" and {len(files) - 1} more" * (len(files) > 1)
            label += f" ({number + 1})" * (label in found)
            paths = [one.path for file in files for one in file.documents or [file]]
            write = partial(self._write_passages, number, files)
            found[label] = Attachment(BENCHMARK, label, ".npy", paths, write, benchmark.columns)
        return list(found.values())

    def inspect(self, rows: pa.Table, attached: AttachedFiles, cache: Path, encoder: Encoder | None) -> Checked:
        if encoder:
            rows = ids.decode_ready(rows, encoder.documents)
        elif pc.any(pc.and_(marks.is_kept(rows), pc.is_null(rows["text"]))).as_py():
            raise InputError(
                f"{self.locations.line_of('tokenizer')}: {rows['source'][0]} holds token ids, which mean nothing without "
                "their tokenizer. Name it, as in `tokenizer: {name: HUB_ID_OR_FOLDER}`."
            )
        if rows["input_ids"].null_count < len(rows):
            unused = pc.and_not(pc.is_valid(rows["input_ids"]), _ready(rows).is_valid())
            rows = marks.note(rows, "filter", "retokenized", pc.if_else(unused, "its own ids were not used.", None))
        least, most = self.settings.min_characters, self.settings.max_characters
        blank = pc.match_substring_regex(rows["text"], BLANK)
        rows = marks.drop(rows, "filter", "too-short", pc.if_else(blank, "It is blank.", None))
        if least > 1 or most:
            lengths = pc.utf8_length(rows["text"])
            for reason, limit, beyond in (("too-short", least, pc.less), ("too-long", most, pc.greater)):
                if limit:
                    details = pc.binary_join_element_wise(
                        "It has", lengths.cast(pa.string()), f"characters; the limit is {limit}.", " "
                    )
                    rows = marks.drop(rows, "filter", reason, pc.if_else(beyond(lengths, limit), details, None))
        return Checked(rows)

    def keys(self, rows: pa.Table, attached: AttachedFiles) -> Keys:
        passages = {label: file.path for (role, label), file in attached.items() if role == BENCHMARK}
        guard = ContaminationIndex(passages, self.settings.passage_words) if passages else None
        digests, sketched, shared = [], [], list[str | None]()
        for batch in map(exact.fold_texts, TextBuffer.of(rows["text"]).batches(exact.BATCH_BYTES)):
            digests.append(exact.digests(batch.array()))
            words = Words.of(batch) if guard or self.similarity else None
            sketched += [sketches.sketch(words)] if words and self.similarity else []
            shared += guard.matches(batch, words) if words and guard else []
        same = pc.if_else(contiguous(rows["text"]).is_valid(), pa.concat_arrays(digests), None)
        base, version = self._parted(contiguous(rows["id"]))
        if base.null_count:
            base = pc.coalesce(base, strings([key and key.hex() for key in same.to_pylist()]))
        sketch = pa.concat_arrays(sketched) if sketched else None
        return Keys(base, same, same, sketch, version, strings(shared) if guard else None)

    def texts(self, rows: pa.Table, attached: AttachedFiles) -> Iterator[str]:
        return (text.as_py() for text in rows["text"])

    def encode(self, rows: pa.Table, attached: AttachedFiles, encoder: Encoder) -> Encoded:
        documents, ready, engines = encoder.documents, _ready(rows), Counter[str]()
        wanted, given = marks.is_kept(rows).to_numpy(), ready.is_valid().to_numpy(zero_copy_only=False)
        texts = rows["text"] if (wanted & ~given).all() else pc.if_else(wanted & ~given, rows["text"], None)
        chunks, start = [], 0
        for lists in documents.encode(TextBuffer.of(texts), engines):
            here = slice(start, start := start + len(lists))
            chunks.append(ids.framed(ids.with_ready(lists, ready[here]), wanted[here], given[here], documents))
        encoded = pa.chunked_array(chunks)
        lengths = pc.list_value_length(encoded).to_numpy()
        # A text that the tokenizer has no token for leaves only the frame, and nothing to learn.
        taught = lengths > 1 + (documents.start is not None)
        spans = pa.StructArray.from_arrays([np.zeros(taught.sum(), np.int32), lengths[taught]], ["start", "stop"])
        targets = pa.ListArray.from_arrays(offsets_from_lengths(taught), spans, TARGETS)
        return Encoded(marks.with_columns(rows, targets=targets), encoded, +engines)

    @classmethod
    def guess(cls, sample: Sample) -> Guess | None:
        ids = sample.holding(FIELDS[0]) or ""

        def base(record: Mapping[str, str | None]) -> str:
            return (record.get(ids) or "").partition("@")[0]

        if sample.holding(FIELDS[1]):
            return Guess(Fit.ONE_NAME, group=base)
        if sample.holding(FIELDS[2]):
            return Guess(Fit.ONE_NAME, group=base, remark="These are token ids. Add `tokenizer: {name: THEIRS}`.")
        longest, *others = sample.prose() or [""]
        remark = (
            f"Only {longest} is taken as the text, and not {' or '.join(others)}. To learn answers to prompts, save "
            "each record as `messages`, for the kind traces."
        ) * bool(others)
        return Guess(Fit.ANY_TEXT, {"text": longest}, group=base, remark=remark) if longest else None

    @classmethod
    def prepare_prediction(cls, dataset: Dataset, path: Path, attachments: Path | None) -> pa.Table:
        documents = Encoder.stored(dataset.tokenizer_files(), dataset.manifest.tokenizer).documents
        records = pa.concat_tables(picked.table for picked in read_fields(path, str(path), FIELDS[:2], {}))
        opening = documents.end if documents.start is None else documents.start
        lists = documents.encode(TextBuffer.of(records["text"]), Counter())
        prompts = [[opening, *one] for some in lists for one in some.to_pylist()]
        problems = pc.coalesce(records["problem"], pc.if_else(pc.is_null(records["text"]), "text is missing", None))
        return marks.with_columns(records, prompt_ids=pa.array(prompts, pa.list_(pa.int64())), problem=problems)

    def _parted(self, names: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        """Each id's base and version. An id with no separator after its start has the empty version."""
        separator = self.settings.separator
        if not separator or not pc.any(pc.match_substring(names, separator)).as_py():
            return names, None if not separator else pc.if_else(names.is_valid(), "", None)
        parts = pc.split_pattern(names, separator, max_splits=1)
        base, version = pc.list_element(parts, 0), pc.binary_join(pc.list_slice(parts, 1), "")
        versioned = pc.and_(pc.equal(pc.list_value_length(parts), 2), pc.not_equal(base, ""))
        marked = pc.binary_join_element_wise(separator, version, "")
        return pc.if_else(versioned, base, names), pc.if_else(versioned, marked, "")

    def _locate(self, number: int, cache: Path, progress: Progress) -> list[SourceFile]:
        with self.locations.error_context("text", "decontaminate", number):
            return locate_source(self.settings.decontaminate[number], self.locations.folder, cache, progress, True)

    def _write_passages(self, number: int, files: Sequence[SourceFile], out: Path) -> None:
        with self.locations.error_context("text", "decontaminate", number):
            write_passages(files, self.settings.decontaminate[number].columns, self.settings.passage_words, out)


def _ready(rows: pa.Table) -> pa.Array:
    """The ids that are used as they came, as JSON."""
    if "ready" not in rows.column_names:
        return pa.nulls(len(rows), pa.string())
    return contiguous(pc.if_else(pc.and_(rows["ready"], marks.is_kept(rows)), rows["input_ids"], None))
