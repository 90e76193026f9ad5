"""The `Kind` class for pretraining documents."""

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
from goldline.gold.engines.database import Place
from goldline.kinds.fields import BLANK_PATTERN, Field
from goldline.kinds.guessing import Fit, Guess, Sample
from goldline.kinds.protocol import AttachedFiles, Checked, Encoded, Keys, Kind
from goldline.kinds.text.ids import add_start_and_end, decode_pretokenized, get_pretokenized, merge_pretokenized
from goldline.kinds.text.settings import TextSettings
from goldline.kinds.validation import read_and_validate
from goldline.matching.signatures import compute_signatures
from goldline.schemas.manifest import STREAM, Json
from goldline.schemas.recipe_locations import RecipeLocations
from goldline.schemas.tables import TARGETS
from goldline.store.dataset import Dataset
from goldline.tokenizing.encoder import Encoder

if TYPE_CHECKING:
    from pandera.pyarrow import DataFrameSchema

ID_FIELD = Field("id", ("doc_id",), trimmed=True)
TEXT_FIELD = Field("text", ("content", "code"), required=True, alternative="input_ids", may_be_blank=True)
TOKEN_IDS_FIELD = Field("input_ids", ("token_ids",), nested=True, stored=False)
FIELDS = (ID_FIELD, TEXT_FIELD, TOKEN_IDS_FIELD)


class Text(Kind):
    """Documents that are concatenated into one stream of tokens, all of which are trained on."""

    Settings = TextSettings
    settings: TextSettings
    fields = FIELDS
    shard_rows = 200_000
    layout = STREAM
    small_model = "HuggingFaceTB/SmolLM2-135M"
    reads_documents = True
    prose_fields = ("text",)
    token_ids_field = "input_ids"
    large_group_advice = "change `text.separator`, or set it to null: ids that are equal up to it form a group"

    def __init__(self, settings: TextSettings, locations: RecipeLocations) -> None:
        super().__init__(settings, locations)
        self.group_settings = settings.separator

    @property
    def has_document_leaks(self) -> bool:
        return not self.exact_leaks

    def cache_settings(self) -> dict[str, Json]:
        return self.settings.model_dump(exclude={"decontaminate"})

    def schema(self) -> DataFrameSchema:
        from goldline.schemas.rows.text import RECORD

        return RECORD

    def inspect(self, rows: pa.Table, attached: AttachedFiles, cache: Path, encoder: Encoder | None) -> Checked:
        """Decode the documents that came as token ids, and drop those that are blank, too short or too long."""
        if encoder:
            rows = decode_pretokenized(rows, encoder.documents)
        elif pc.any(pc.and_(marks.is_kept(rows), pc.is_null(rows["text"]))).as_py():
            raise InputError(
                f"{self.locations.line_of('tokenizer')}: {rows['source'][0]} holds token ids, which mean nothing "
                "without their tokenizer. Name it, as in `tokenizer: {name: HUB_ID_OR_FOLDER}`."
            )
        if rows["input_ids"].null_count < len(rows):
            has_unused_ids = pc.and_not(pc.is_valid(rows["input_ids"]), get_pretokenized(rows).is_valid())
            details = pc.if_else(has_unused_ids, "its own ids were not used.", None)
            rows = marks.note(rows, "filter", "retokenized", details)
        return Checked(self._drop_by_length(rows))

    def keys(self, rows: pa.Table, attached: AttachedFiles) -> Keys:
        """Hash, sketch and fingerprint each document's folded text.

        A document's group is its id up to the separator, or the hash of its text if it has no id.
        """
        signatures = compute_signatures(rows["text"], near=bool(self.similarity), broad_leaks=self.has_document_leaks)
        groups, versions = self._split_ids(contiguous(rows["id"]))
        if groups.null_count:
            groups = pc.coalesce(groups, _to_hex(signatures.digests))
        return Keys(
            group=groups,
            leak=signatures.copy_digests,
            duplicate=signatures.copy_digests,
            sketch=signatures.sketches,
            version=versions,
            coarse=signatures.coarse_digests,
            fingerprints=signatures.fingerprints,
        )

    def groups_before_cleaning(
        self, originals: pa.Table, rows: pa.Table, attached: AttachedFiles, cache: Path
    ) -> pa.Array:
        groups, _ = self._split_ids(contiguous(originals["id"]))
        if not groups.null_count:
            return groups
        signatures = compute_signatures(originals["text"], near=False, broad_leaks=False)
        return pc.coalesce(groups, _to_hex(signatures.digests))

    def match_texts(self, rows: pa.Table) -> pa.Array:
        return contiguous(rows["text"])

    def texts(self, rows: pa.Table, attached: AttachedFiles) -> Iterator[str]:
        return (text.as_py() for text in rows["text"])

    def encode(self, rows: pa.Table, attached: AttachedFiles, encoder: Encoder) -> Encoded:
        """Tokenize each kept document, or take its own ids, and add the start and end tokens."""
        tokenizer = encoder.documents
        pretokenized = get_pretokenized(rows)
        is_kept = marks.is_kept(rows).to_numpy()
        is_pretokenized = pretokenized.is_valid().to_numpy(zero_copy_only=False)
        needs_tokenizing = is_kept & ~is_pretokenized
        texts = rows["text"] if needs_tokenizing.all() else pc.if_else(needs_tokenizing, rows["text"], None)

        engine_counts = Counter[str]()
        chunks = []
        start = 0
        for lists in tokenizer.encode(TextBuffer.of(texts), engine_counts):
            batch = slice(start, start + len(lists))
            merged = merge_pretokenized(lists, pretokenized[batch])
            chunks.append(add_start_and_end(merged, is_kept[batch], is_pretokenized[batch], tokenizer))
            start = batch.stop
        token_ids = pa.chunked_array(chunks)

        # If the tokenizer has no token for a text, only the start and end tokens are left, and nothing to train on.
        lengths = pc.list_value_length(token_ids).to_numpy()
        has_target = lengths > (1 if tokenizer.bos_id is None else 2)
        starts = np.zeros(has_target.sum(), np.int32)
        spans = pa.StructArray.from_arrays([starts, lengths[has_target]], ["start", "stop"])
        targets = pa.ListArray.from_arrays(offsets_from_lengths(has_target), spans, TARGETS)
        used_engines = {engine: count for engine, count in engine_counts.items() if count > 0}
        return Encoded(marks.with_columns(rows, targets=targets), token_ids, used_engines)

    @classmethod
    def guess(cls, sample: Sample) -> Guess | None:
        """Recognize a file by a column of text or token ids, or else fall back on its longest column of prose."""
        group = partial(_guess_group, sample.find_field(ID_FIELD) or "")
        if sample.find_field(TEXT_FIELD):
            return Guess(Fit.ONE_NAME, group=group)
        if sample.find_field(TOKEN_IDS_FIELD):
            remark = "These are token ids. Name the tokenizer that made them, as in `tokenizer: {name: HUB_ID}`."
            return Guess(Fit.ONE_NAME, group=group, remark=remark)
        longest, *others = sample.find_prose_columns() or [""]
        if not longest:
            return None
        remark = ""
        if others:
            remark = (
                f"Only {longest} is used as the text, and not {' or '.join(others)}. To train on answers to prompts, "
                "call their columns `prompt` and `completion`, and use the kind chat."
            )
        return Guess(Fit.ANY_TEXT, {"text": longest}, group=group, remark=remark)

    @classmethod
    def prepare_prediction(cls, dataset: Dataset, path: Path, attachments: Sequence[Place]) -> pa.Table:
        """Return the `prompt_ids` of each text to continue."""
        from goldline.schemas.rows.checks import default_record_schema

        tokenizer = Encoder.from_stored(dataset.tokenizer_files(), dataset.manifest.tokenizer).documents
        schema = default_record_schema(["id", "text"], required=["text"])
        records = read_and_validate(path, str(path), [ID_FIELD, TEXT_FIELD], schema)
        # Without a start token, what precedes a document in training is the end token of the previous one.
        first_token = tokenizer.eos_id if tokenizer.bos_id is None else tokenizer.bos_id
        batches = tokenizer.encode(TextBuffer.of(records["text"]), Counter())
        prompts = [[first_token, *ids] for batch in batches for ids in batch.to_pylist()]
        return marks.with_columns(records, prompt_ids=pa.array(prompts, pa.list_(pa.int64())))

    def _drop_by_length(self, rows: pa.Table) -> pa.Table:
        is_blank = pc.match_substring_regex(rows["text"], BLANK_PATTERN)
        rows = marks.drop(rows, "filter", "too-short", pc.if_else(is_blank, "It is blank.", None))
        minimum, maximum = self.settings.min_characters, self.settings.max_characters
        if minimum == 1 and not maximum:
            return rows
        lengths = pc.utf8_length(rows["text"])
        rows = marks.drop(rows, "filter", "too-short", _explain_length(lengths, pc.less(lengths, minimum), minimum))
        if maximum:
            details = _explain_length(lengths, pc.greater(lengths, maximum), maximum)
            rows = marks.drop(rows, "filter", "too-long", details)
        return rows

    def _split_ids(self, ids: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        """Split each id at its first separator into a group and a version, as in `page` and `@2`.

        An id that has no separator, or starts with one, is a group of its own and has the empty version.
        """
        separator = self.settings.separator
        if not separator:
            return ids, None
        if not pc.any(pc.match_substring(ids, separator)).as_py():
            return ids, pc.if_else(ids.is_valid(), "", None)
        parts = pc.split_pattern(ids, separator, max_splits=1)
        prefixes = pc.list_element(parts, 0)
        suffixes = pc.binary_join(pc.list_slice(parts, 1), "")
        has_version = pc.and_(pc.equal(pc.list_value_length(parts), 2), pc.not_equal(prefixes, ""))
        versions = pc.binary_join_element_wise(separator, suffixes, "")
        return pc.if_else(has_version, prefixes, ids), pc.if_else(has_version, versions, "")


def _to_hex(digests: pa.Array) -> pa.Array:
    return strings([digest and digest.hex() for digest in digests.to_pylist()])


def _explain_length(lengths: pa.ChunkedArray, breaks_limit: pa.ChunkedArray, limit: int) -> pa.ChunkedArray:
    """Return a ledger detail for each document that breaks a length limit, and null for the others."""
    ending = f"characters; the limit is {limit}."
    return pc.if_else(breaks_limit, pc.binary_join_element_wise("It has", lengths.cast(pa.string()), ending, " "), None)


def _guess_group(id_column: str, record: Mapping[str, str | None]) -> str:
    """Return a record's split group under the default separator."""
    return (record.get(id_column) or "").partition("@")[0]
