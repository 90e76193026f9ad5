"""tokenize: choose or train the tokenizer, and give each row its ids."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.errors import InputError
from goldline.kinds import marks
from goldline.kinds.protocol import Attached
from goldline.progress import Progress
from goldline.store.dataset import Dataset
from goldline.tasks.download import Input
from goldline.tasks.filter import kind_inputs
from goldline.tasks.plan import Plan
from goldline.tasks.workspace import Shard
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.vocabulary import Vocabulary


def choose_vocabulary(
    shards: Sequence[Shard], inputs: Sequence[Input], attached: Attached, plan: Plan, progress: Progress
) -> Vocabulary:
    if plan.pretrained:
        return plan.pretrained
    if kept := _earlier(inputs, plan):
        progress.say(
            "Keeping the dataset's tokenizer, so that its models stay usable. --retrain-tokenizer replaces it."
        )
        return kept

    def texts() -> Iterator[str]:
        for rows in (shard.read() for shard in shards):
            yield from plan.kind.texts(
                rows.filter(pc.and_(marks.kept(rows), pc.equal(rows["split"], "train"))), attached
            )

    def make(folder: Path) -> None:
        assert plan.vocabulary_size
        trained = Vocabulary.train(texts(), plan.vocabulary_size, plan.recipe.tokenizer.chat_template)
        (folder / "files.json").write_text(json.dumps(trained.files))

    key = [[shard.digest for shard in shards], plan.settings()["tokenizer"], kind_inputs(plan, attached)]
    files = plan.workspace.once("vocabulary", key, make)
    return Vocabulary(json.loads(files["files.json"].path.read_bytes()), trained=True)


def _earlier(inputs: Sequence[Input], plan: Plan) -> Vocabulary | None:
    """The latest version's tokenizer, unless rows that it was trained on may now be held out."""
    if plan.retrain_tokenizer:
        return None
    try:
        latest = Dataset.open(plan.folder.path)
        before, now = latest.manifest, plan.settings()
        held_out = {(one.name, one.pinned) for one in inputs if one.pinned not in (None, "train")}
        if any(before.settings[key] != now[key] for key in ("tokenizer", "split")):
            return None
        if not held_out <= {(source.name, source.pinned) for source in before.sources}:
            return None
        return Vocabulary(latest.tokenizer_files(), trained=True)
    except InputError:  # There is no version yet, or it is damaged and this build replaces it.
        return None


def tokenize(shard: Shard, attached: Attached, vocabulary: Vocabulary, plan: Plan) -> Shard:
    def work(rows: pa.Table) -> pa.Table:
        encoded = plan.kind.encode(rows, attached, Encoder(vocabulary, plan.context))
        untaught = pc.and_(pc.equal(pc.list_value_length(encoded.rows["targets"]), 0), marks.kept(encoded.rows))
        rows = marks.drop(
            encoded.rows, "tokenize", "no-target", pc.if_else(untaught, "It has no token to learn.", None)
        )
        return marks.put(rows, ids=encoded.ids, token_count=pc.list_value_length(encoded.ids).cast(pa.int64()))

    inputs = [vocabulary.digest, plan.context, kind_inputs(plan, attached, shard)]
    return plan.workspace.change("tokenize", shard, inputs, work)
