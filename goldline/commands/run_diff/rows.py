"""Read a run's score on each row, keyed by the row's content so that ids and file names don't matter."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.parquet as pq

from goldline.errors import InputError
from goldline.lineage.history import read_lineage
from goldline.lineage.seen import find_seen_rows, list_scored_fates
from goldline.locations.checked import verified_folder
from goldline.schemas.evaluations import AnyEvaluation, SqlEvaluation
from goldline.schemas.evaluations.rows import ROW_SCORES_FILE, RowScores, Tally
from goldline.store.dataset import Dataset
from goldline.store.runs import EVALUATIONS, Run

_CONTENT_COLUMNS = {
    "sql": ["question", "evidence", "database", "gold_sql", "other_golds"],
    "text": ["text"],
    "traces": ["turns", "tools", "prompt_length", "rejected_turns"],
    "decisions": ["state", "questions", "gold"],
}
"""Two rows are the same if these agree. A row whose gold was corrected is another row."""

_SQL_MARKS = {
    "test_suite": "test_suite",
    "audited": "correct",
    "whole_file": "plainly_correct",
    "spider": "spider",
    "bird": "bird",
}
"""The key in `answers.jsonl` that has each SQL score's mark."""


@dataclass(frozen=True)
class ScoredRows:
    """What one stored evaluation says about the rows that its model has not seen."""

    evaluation: AnyEvaluation | None
    scores: dict[bytes, dict[str, Tally]] = field(default_factory=dict)
    """The scores of each row, by the hash of its content."""
    notes: list[str] = field(default_factory=list)
    """A sentence for each thing that is missing."""


def read_scored_rows(run: Run, evaluation_name: str | None) -> ScoredRows:
    """Read one of a run's evaluations. If it has nothing to pair, the result has no rows, and its notes say why."""
    if evaluation_name is None:
        return ScoredRows(None)
    evaluation, folder = run.evaluations_by_name()[evaluation_name], run.location / EVALUATIONS / evaluation_name
    remedy = f"Remove {folder}, and run `goldline evaluate {run}`."
    try:
        rows = list(_read_row_scores(evaluation, verified_folder(folder)))
    except InputError as error:
        return ScoredRows(evaluation, notes=[f"The scores of {run.name} can't be paired. {error} {remedy}"])
    if not rows and evaluation.seen is None:
        return ScoredRows(evaluation, notes=[f"An earlier release stored no scores by row for {run.name}. {remedy}"])
    if not rows:
        return ScoredRows(evaluation, notes=[f"The evaluation of {run.name} found no row to score."])
    try:
        dataset = run.dataset()
    except InputError as error:
        return ScoredRows(evaluation, notes=[f"The scores of {run.name} can't be paired. {error}"])

    fates = list_scored_fates(dataset, evaluation.split)
    keys = _hash_rows(dataset, fates)
    notes = []
    # Such an evaluation may include rows that the model has seen.
    if evaluation.seen is None or evaluation.lineage_gaps:
        seen = find_seen_rows(read_lineage(run), dataset, evaluation.split, fates)
        for fate, flags in seen.flags.items():
            for origin in dataset.rows(fate, ["source", "row_id"]).filter(flags).to_pylist():
                keys.pop((origin["source"], origin["row_id"]), None)
        notes = [f"The scores of {run.name} may include rows that it has seen. {gap}" for gap in seen.gaps]
    scores = {keys[row.source, row.row_id]: row.scores for row in rows if (row.source, row.row_id) in keys}
    return ScoredRows(evaluation, scores, notes)


def _read_row_scores(evaluation: AnyEvaluation, folder: Path) -> Iterator[RowScores]:
    """Yield the final model's scores on each row. For kinds other than `sql`, an earlier release stored none."""
    if isinstance(evaluation, SqlEvaluation):
        for answer in map(json.loads, (folder / "after" / "answers.jsonl").read_bytes().splitlines()):
            marks = {name: answer[key] for name, key in _SQL_MARKS.items() if answer.get(key) is not None}
            if marks:
                tallies = {name: Tally(int(mark), 1) for name, mark in marks.items()}
                yield RowScores(answer["source"], answer["row_id"], tallies)
    elif (path := folder / ROW_SCORES_FILE).is_file():
        with path.open() as file:
            yield from (RowScores.from_json(line, str(path)) for line in file)


def _hash_rows(dataset: Dataset, fates: list[str]) -> dict[tuple[str, str], bytes]:
    """Hash each held-out row's content, by its source and id. Copies are numbered, so that each pairs with one row."""
    columns, keys = _CONTENT_COLUMNS[dataset.manifest.kind], {}
    copies: Counter[bytes] = Counter()
    for path in (path for fate in fates for path in dataset.paths("rows", fate)):
        for batch in pq.ParquetFile(path).iter_batches(1000, columns=["source", "row_id", "split", *columns]):
            for row in batch.to_pylist():
                if row["split"] != "train":
                    content = hashlib.sha256(json.dumps([row.get(name) for name in columns]).encode()).digest()
                    copies[content] += 1
                    keys[row["source"], row["row_id"]] = b"%s%d" % (content, copies[content])
    return keys
