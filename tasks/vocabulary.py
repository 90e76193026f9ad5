"""The first half of tokenize: the recipe's tokenizer, the dataset's own, or one trained on a sample of train."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Indices, TextBuffer
from goldline.engine import marks
from goldline.engine.cache import Each, WorkUnit
from goldline.engine.shards import Shard, summary_of, write_summary
from goldline.errors import InputError
from goldline.kinds.protocol import AttachedFiles
from goldline.progress import Progress
from goldline.store.dataset import Dataset
from goldline.tasks.download import Input
from goldline.tasks.filter import kind_inputs
from goldline.tasks.plan import Plan
from goldline.tokenizing.vocabulary import Vocabulary

SAMPLE_BYTES = 48 << 20
"""About the most that a tokenizer is trained on: the train rows with the lowest content hashes."""
SAMPLE_ROWS = 400
"""A row gives no more to the sample than leaves room for this many, if there are as many."""
_RANKS = 1 << 24
_PIECE_CHARACTERS = 1 << 16


def choose_vocabulary(
    shards: Sequence[Shard],
    inputs: Sequence[Input],
    attached: AttachedFiles,
    plan: Plan,
    progress: Progress,
    each: Each,
) -> Vocabulary:
    if plan.pretrained:
        return plan.pretrained
    if kept := _earlier(inputs, plan, progress):
        progress.log(
            "Keeping the dataset's tokenizer, so that its models stay usable. --retrain-tokenizer replaces it."
        )
        return kept

    def make(folder: Path) -> None:
        assert plan.vocabulary_size
        trained = Vocabulary.train(
            _sample(shards, attached, plan, each), plan.vocabulary_size, plan.recipe.tokenizer.chat_template
        )
        write_summary(folder, trained.with_markers(plan.kind.markers).files)

    key = [[shard.digest for shard in shards], plan.settings()["tokenizer"], kind_inputs(plan, attached)]
    return Vocabulary(summary_of(plan.cache.once(WorkUnit("vocabulary", "tokenizer", key, make))), trained=True)


def _trained_on(rows: pa.Table) -> pa.ChunkedArray:
    return pc.and_kleene(marks.is_kept(rows), pc.equal(rows["split"], "train")).fill_null(False)


def _ranks(rows: pa.Table) -> Indices:
    """From 0 to `_RANKS`: the start of each row's content hash."""
    hashes = bytes.fromhex(TextBuffer.of(rows["content"]).data.tobytes().decode())
    return np.frombuffer(hashes, ">u4")[::4].astype(np.int64) >> 8


def _sample(shards: Sequence[Shard], attached: AttachedFiles, plan: Plan, each: Each) -> Iterator[str]:
    def train_rows() -> Iterator[pa.Table]:
        for rows in (shard.read(["reason", "split", "content", "size"]) for shard in shards):
            yield rows.filter(_trained_on(rows))

    total = sum(pc.sum(rows["size"]).as_py() or 0 for rows in train_rows())
    most = SAMPLE_BYTES // (min(sum(map(len, train_rows())), SAMPLE_ROWS) if total > SAMPLE_BYTES else 1)
    sizes = np.zeros(_RANKS, np.int32)
    for rows in train_rows():
        np.add.at(sizes, _ranks(rows), np.minimum(rows["size"].to_numpy(), most).astype(np.int32))
    used = np.flatnonzero(sizes)
    last = int(used[max(int(np.searchsorted(np.cumsum(sizes[used]), SAMPLE_BYTES, "right")) - 1, 0)])
    works = [
        shard.work(
            "sample",
            [last, most, kind_inputs(plan, attached, shard)],
            partial(_take, shard, last, most, attached, plan),
        )
        for shard in shards
    ]
    return (text for files in each(works) for text in summary_of(files))


def _take(shard: Shard, last: int, most: int, attached: AttachedFiles, plan: Plan, folder: Path) -> None:
    rows, pieces = shard.read(), list[str]()
    for text in plan.kind.texts(rows.filter(pc.and_(_trained_on(rows), _ranks(rows) <= last)), attached):
        # The trainer takes many times a text's size while it reads it.
        starts = range(0, min(len(text), most), _PIECE_CHARACTERS)
        pieces += (text[at : min(at + _PIECE_CHARACTERS, most)] for at in starts)
    write_summary(folder, pieces)


def _earlier(inputs: Sequence[Input], plan: Plan, progress: Progress) -> Vocabulary | None:
    """The latest version's tokenizer, unless the splits are now drawn in another way."""
    if plan.retrain_tokenizer:
        return None
    try:
        latest = Dataset(plan.folder, plan.folder.manifest())
        before, now = latest.manifest, plan.settings()
        if before.kind != plan.recipe.kind or before.settings["tokenizer"] != now["tokenizer"]:
            return None
        held_out = {(one.name, one.pinned) for one in inputs if one.pinned not in (None, "train")}
        if before.settings["split"] == now["split"] and held_out <= {(one.name, one.pinned) for one in before.sources}:
            return Vocabulary(latest.tokenizer_files(), trained=True)
        progress.log("Training a new tokenizer, since the splits have changed and the old one may know held-out rows.")
    except InputError as error:
        if plan.folder.versions():
            progress.log(f"Training a new tokenizer, since the dataset's own can't be read. {error}")
    return None
