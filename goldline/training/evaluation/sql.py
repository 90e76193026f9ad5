"""The evaluator for `sql` datasets: execution accuracy on the held-out questions."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import pyarrow.compute as pc

from goldline.gold.answers import Answer
from goldline.gold.extraction import extract_sql
from goldline.loaders.prompts import list_gold_columns
from goldline.schemas.evaluations import MODEL_STAGES, SqlEvaluation, SqlScores
from goldline.schemas.manifest import DROPPED
from goldline.schemas.reasons import SAME_TEMPLATE
from goldline.scoring.execution import (
    ExecutionScorer,
    HeldOutQuestion,
    aggregate_scores,
    write_benchmark_files,
)
from goldline.store.dataset import Dataset
from goldline.training.evaluation.context import EvaluationContext
from goldline.training.generation import Completion, complete
from goldline.training.objectives.rollouts import complete_with_tools

_REPORTED_COLUMNS = ("source", "position", "row_id", "question", "database", "gold_sql", "difficulty")
"""The columns that are copied to `answers.jsonl`."""


def evaluate_sql(context: EvaluationContext) -> SqlEvaluation:
    """Have both models answer the questions, and write each model's answers to a `before` or an `after` folder."""
    all_questions = load_held_out_questions(context.dataset, context.split)
    sample = context.sample_rows([question.row_id for question in all_questions])
    questions = [all_questions[row] for row in sorted(sample.rows)]
    scorer = ExecutionScorer(context.dataset)
    golds = [scorer.get_gold_answer(question) for question in questions]
    scorable = [question if gold else None for question, gold in zip(questions, golds, strict=True)]

    scores = {}
    for moment in MODEL_STAGES:
        replies = _generate_replies(context, moment, scorable)
        scores[moment] = _score_replies(questions, golds, replies, scorer, context.folder / moment)
    return SqlEvaluation(
        split=context.split,
        records=sample.total,
        sample=sample.size_if_partial,
        unscorable=golds.count(None),
        max_new_tokens=context.settings.max_new_tokens,
        before=scores["before"],
        after=scores["after"],
    )


def load_held_out_questions(dataset: Dataset, split: str) -> list[HeldOutQuestion]:
    """Return every record that was assigned to the split, kept or dropped, in the order of the source files."""
    with_train_template = _find_shared_templates(dataset, split)
    questions = []
    for table in (split, DROPPED):
        examples = dataset.examples(table)
        records = dataset.rows(
            table, [*_REPORTED_COLUMNS, *list_gold_columns(dataset), "evidence", "split"]
        ).to_pylist()
        for row, record in enumerate(records):
            if record.pop("split") == split:
                record["has_train_template"] = (record["source"], record["position"]) in with_train_template
                questions.append(HeldOutQuestion(**record, kept=table == split, prompt=examples[row].prompt.tolist()))
    source_order = {source.name: index for index, source in enumerate(dataset.manifest.sources)}
    return sorted(questions, key=lambda question: (source_order[question.source], question.position))


def _find_shared_templates(dataset: Dataset, split: str) -> set[tuple[str, int]]:
    """Return the source and position of each of the split's rows that has the note `same-template` in the ledger."""
    is_noted = (pc.field("fate") == split) & pc.match_substring(pc.field("detail"), f"{SAME_TEMPLATE}: ")
    return {(entry["source"], entry["position"]) for entry in dataset.ledger().filter(is_noted).to_pylist()}


def _generate_replies(
    context: EvaluationContext, moment: str, questions: Sequence[HeldOutQuestion | None]
) -> list[Completion]:
    """Decode greedily, with as many turns as the run was trained with. None gets an empty reply."""
    model, title = context.load_model(moment), f"evaluate {moment} training"
    max_turns = context.run.record.settings.turns
    if max_turns > 1:
        records = [vars(question) if question else None for question in questions]
        return complete_with_tools(
            model, context.dataset, records, max_turns, context.settings, context.progress, title
        )
    prompts = [question.prompt if question else [] for question in questions]
    return complete(model, context.dataset, prompts, context.settings, context.progress, title)


def _score_replies(
    questions: Sequence[HeldOutQuestion],
    golds: Sequence[Answer | None],
    replies: Sequence[Completion],
    scorer: ExecutionScorer,
    folder: Path,
) -> SqlScores:
    """Score one model's replies, and write them to `folder` as `answers.jsonl` and in the benchmarks' formats."""
    answers, lines, cut_off = [], [], 0
    for question, gold, reply in zip(questions, golds, replies, strict=True):
        answer = scorer.score(question, gold, extract_sql(reply.text))
        answers.append(answer)
        if gold and not reply.ended:
            cut_off += 1
        columns = {name: getattr(question, name) for name in _REPORTED_COLUMNS}
        lines.append(json.dumps({**columns, "reply": reply.text, **asdict(answer)}) + "\n")
    folder.mkdir()
    (folder / "answers.jsonl").write_text("".join(lines))
    write_benchmark_files(folder, questions, [answer.sql for answer in answers])
    return aggregate_scores(questions, answers, cut_off, scorer.with_suites)
