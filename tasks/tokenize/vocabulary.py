"""Choose the tokenizer: the recipe's, the one that the dataset already has, or one trained on a sample of train."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Indices, TextBuffer
from goldline.engine import marks
from goldline.engine.executor import run_here
from goldline.engine.shards import Shard, ShardUnit, add_patches
from goldline.engine.work import SUMMARY_FILE, Outputs, WorkUnit, read_summary, write_summary
from goldline.errors import InputError
from goldline.kinds.protocol import AttachedFiles
from goldline.progress import Progress
from goldline.store.dataset import Dataset
from goldline.tasks.context import BuildContext
from goldline.tasks.plan import Plan
from goldline.tasks.results import DeduplicatedRows, InputFile
from goldline.tokenizing.vocabulary import Vocabulary

SAMPLE_BYTES = 48 << 20
"""A tokenizer is trained on about this much text at most: the train rows with the lowest content hashes."""
MIN_SAMPLE_ROWS = 400
"""Very long rows are cut short, so that at least this many fit in the sample."""
_RANK_COUNT = 1 << 24
_MAX_TEXT_CHARACTERS = 1 << 16
"""The BPE trainer needs many times a text's size in memory, so a longer text is given to it in pieces."""


def choose_vocabulary(rows: DeduplicatedRows, context: BuildContext) -> Vocabulary:
    """Return the tokenizer for this build, training one if there is none to use."""
    plan = context.plan
    if plan.pretrained:
        return plan.pretrained
    if previous := _find_reusable_vocabulary(rows.files, plan, context.progress):
        context.progress.log(
            "Keeping the dataset's tokenizer, so that its models stay usable. --retrain-tokenizer replaces it."
        )
        return previous
    shards = add_patches(rows.shards, rows.drop_patches)
    max_rank, max_text_length = _size_sample(shards)
    units = [SampleShard(shard, max_rank, max_text_length, rows.attachments.files, plan) for shard in shards]
    samples = context.executor.run(units)
    with context.progress.bar("train the tokenizer", 1):
        trained = run_here(TrainTokenizer(samples, plan), plan.cache)
    return Vocabulary(read_summary(trained), trained=True)


@dataclass(frozen=True)
class SampleShard(ShardUnit):
    """Collect the texts of one shard's rows that are in the sample."""

    max_rank: int
    max_text_length: int
    attached: AttachedFiles
    plan: Plan
    name = "sample"

    @property
    def label(self) -> str:
        return f"sample of {self.shard.label}"

    def cache_key(self) -> object:
        kind_key = self.plan.kind_cache_key(self.attached, self.shard)
        return [self.shard.digest, self.max_rank, self.max_text_length, kind_key]

    def run(self, folder: Path) -> None:
        rows = self.shard.read()
        sampled = rows.filter(pc.and_(_is_kept_in_train(rows), _compute_ranks(rows) <= self.max_rank))
        pieces: list[str] = []
        for whole_text in self.plan.kind.texts(sampled, self.attached):
            text = whole_text[: self.max_text_length]
            for start in range(0, len(text), _MAX_TEXT_CHARACTERS):
                pieces.append(text[start : start + _MAX_TEXT_CHARACTERS])
        write_summary(folder, pieces)


@dataclass(frozen=True)
class TrainTokenizer(WorkUnit):
    """Train a byte-level BPE on the sampled texts. The summary holds the tokenizer's files."""

    samples: Sequence[Outputs]
    plan: Plan
    name = "vocabulary"
    label = "tokenizer"

    def cache_key(self) -> object:
        sample_digests = [outputs[SUMMARY_FILE].digest for outputs in self.samples]
        return [sample_digests, self.plan.settings()["tokenizer"], list(self.plan.kind.markers)]

    def run(self, folder: Path) -> None:
        plan = self.plan
        assert plan.vocabulary_size
        texts = (text for outputs in self.samples for text in read_summary(outputs))
        vocabulary = Vocabulary.train(texts, plan.vocabulary_size, plan.recipe.tokenizer.chat_template)
        write_summary(folder, vocabulary.with_markers(plan.kind.markers).files)


def _find_reusable_vocabulary(files: Sequence[InputFile], plan: Plan, progress: Progress) -> Vocabulary | None:
    """Return the latest version's trained tokenizer, unless it could have seen rows that are now held out."""
    if plan.retrain_tokenizer:
        return None
    try:
        latest = Dataset(plan.folder, plan.folder.manifest())
        manifest, settings = latest.manifest, plan.settings()
        if manifest.kind != plan.recipe.kind or manifest.settings["tokenizer"] != settings["tokenizer"]:
            return None
        held_out_files = {(file.name, file.pinned) for file in files if file.pinned not in (None, "train")}
        previous_files = {(source.name, source.pinned) for source in manifest.sources}
        if manifest.settings["split"] == settings["split"] and held_out_files <= previous_files:
            return Vocabulary(latest.tokenizer_files(), trained=True)
        progress.log("Training a new tokenizer, since the splits have changed and the old one may know held-out rows.")
    except InputError as error:
        if plan.folder.versions():
            progress.log(f"Training a new tokenizer, since the dataset's own can't be read. {error}")
    return None


def _size_sample(shards: Sequence[Shard]) -> tuple[int, int]:
    """Return the highest rank that fits in the sample, and the most that one row may contribute to it."""
    total_bytes = row_count = 0
    for rows in _read_train_sizes(shards):
        total_bytes += pc.sum(rows["size"]).as_py() or 0
        row_count += len(rows)
    max_text_length = SAMPLE_BYTES if total_bytes <= SAMPLE_BYTES else SAMPLE_BYTES // min(row_count, MIN_SAMPLE_ROWS)

    bytes_by_rank = np.zeros(_RANK_COUNT, np.int32)
    for rows in _read_train_sizes(shards):
        sizes = np.minimum(rows["size"].to_numpy(), max_text_length).astype(np.int32)
        np.add.at(bytes_by_rank, _compute_ranks(rows), sizes)
    used_ranks = np.flatnonzero(bytes_by_rank)
    fitting_count = int(np.searchsorted(np.cumsum(bytes_by_rank[used_ranks]), SAMPLE_BYTES, "right"))
    return int(used_ranks[max(fitting_count - 1, 0)]), max_text_length


def _read_train_sizes(shards: Sequence[Shard]) -> Iterator[pa.Table]:
    for shard in shards:
        rows = shard.read(["reason", "split", "content", "size"])
        yield rows.filter(_is_kept_in_train(rows))


def _is_kept_in_train(rows: pa.Table) -> pa.ChunkedArray:
    return pc.and_kleene(marks.is_kept(rows), pc.equal(rows["split"], "train")).fill_null(False)


def _compute_ranks(rows: pa.Table) -> Indices:
    """Return the first 24 bits of each row's content hash. The rows with the lowest ranks are sampled."""
    hashes = bytes.fromhex(TextBuffer.of(rows["content"]).data.tobytes().decode())
    return np.frombuffer(hashes, ">u4")[::4].astype(np.int64) >> 8
