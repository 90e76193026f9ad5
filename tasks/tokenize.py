"""tokenize: give each row its ids."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pyarrow.compute as pc

from goldline.engine import marks
from goldline.engine.cache import Outputs, WorkUnit
from goldline.engine.shards import PART, Shard, summary_of, write_changes, write_summary
from goldline.kinds.protocol import AttachedFiles
from goldline.progress import Progress
from goldline.tasks.filter import kind_inputs
from goldline.tasks.plan import Plan
from goldline.tokenizing.encoder import encoder_for
from goldline.tokenizing.vocabulary import Vocabulary


def tokenizing(shard: Shard, attached: AttachedFiles, vocabulary: Vocabulary, plan: Plan) -> WorkUnit:
    inputs = [vocabulary.digest, plan.context, kind_inputs(plan, attached, shard)]
    return shard.work("tokenize", inputs, partial(_tokenize, shard, attached, vocabulary, plan))


def _tokenize(shard: Shard, attached: AttachedFiles, vocabulary: Vocabulary, plan: Plan, folder: Path) -> None:
    before = shard.read()
    encoded = plan.kind.encode(before, attached, encoder_for(vocabulary, plan.context))
    untaught = pc.equal(pc.list_value_length(encoded.rows["targets"]), 0)
    rows = marks.drop(encoded.rows, "tokenize", "no-target", pc.if_else(untaught, "It has no token to learn.", None))
    write_changes(before, marks.with_columns(rows, ids=encoded.ids), folder / PART)
    write_summary(folder, encoded.engines)


def report_engines(results: Sequence[Outputs], progress: Progress) -> None:
    engines = sum((Counter(summary_of(files)) for files in results), Counter[str]())
    if engines:
        progress.log(f"Rows tokenized: {', '.join(f'{count:,} by {name}' for name, count in engines.most_common())}.")
