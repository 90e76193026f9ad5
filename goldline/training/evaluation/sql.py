"""The evaluator for `sql` datasets: execution accuracy on the held-out questions.

`predict` has its questions answered by the same function, `answer_questions`.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from transformers import PreTrainedModel

from goldline.gold.answers import Answer
from goldline.gold.extraction import extract_sql
from goldline.loaders.prompts import list_gold_columns
from goldline.progress import Progress
from goldline.schemas.evaluations import MODEL_STAGES, SqlEvaluation, SqlScores
from goldline.schemas.manifest import DROPPED
from goldline.schemas.reasons import SAME_TEMPLATE
from goldline.schemas.train import EvaluateSettings
from goldline.scoring.execution import (
    ExecutionScorer,
    HeldOutQuestion,
    aggregate_scores,
    write_benchmark_files,
)
from goldline.scoring.sandboxes import SandboxCache, get_query_limits, get_record_database
from goldline.scoring.voting import vote_by_result
from goldline.store.dataset import Dataset
from goldline.store.runs import Run
from goldline.training.evaluation.context import EvaluationContext
from goldline.training.generation import Completion, complete
from goldline.training.objectives.rollouts import complete_with_tools

_REPORTED_COLUMNS = ("source", "position", "row_id", "question", "database", "gold_sql", "difficulty")
"""The columns that are copied to `answers.jsonl`."""


@dataclass(frozen=True)
class SqlAnswer:
    """A model's answer to one question."""

    reply: Completion
    sql: str
    votes: int | None = None
    """How many of the sampled queries return the chosen one's result. It is None for a greedy answer."""
    candidates: Sequence[str] = ()
    """All of the sampled queries."""

    def describe_vote(self) -> dict[str, object]:
        """Return the fields that a vote adds to the JSON of an answer."""
        return {} if self.votes is None else {"votes": self.votes, "candidates": list(self.candidates)}


def evaluate_sql(context: EvaluationContext) -> SqlEvaluation:
    """Have both models answer the questions, and write each model's answers to a `before` or an `after` folder."""
    all_questions = load_held_out_questions(context.dataset, context.split)
    sample = context.sample_rows([question.row_id for question in all_questions])
    questions = [all_questions[row] for row in sorted(sample.rows)]
    scorer = ExecutionScorer(context.dataset)
    golds = [scorer.get_gold_answer(question) for question in questions]
    scorable = [
        vars(question) | {"prompt_ids": question.prompt} if gold else None
        for question, gold in zip(questions, golds, strict=True)
    ]

    scores, settings = {}, context.settings
    for stage in MODEL_STAGES:
        title = f"evaluate {stage} training"
        replies = answer_questions(context.load_model(stage), context.run, scorable, settings, context.progress, title)
        scores[stage] = _score_replies(questions, golds, replies, scorer, context.folder / stage)
    return SqlEvaluation(
        split=context.split,
        records=sample.total,
        sample=sample.size_if_partial,
        unscorable=golds.count(None),
        max_new_tokens=settings.max_new_tokens,
        before=scores["before"],
        after=scores["after"],
        samples=settings.samples,
        temperature=settings.temperature if settings.samples > 1 else None,
        seed=settings.seed if settings.samples > 1 else None,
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


def answer_questions(
    model: PreTrainedModel,
    run: Run,
    records: Sequence[Mapping[str, Any] | None],
    settings: EvaluateSettings,
    progress: Progress,
    title: str = "generate",
) -> list[SqlAnswer]:
    """Answer each record greedily, or by sampling several answers that vote by their results.

    A record has a question's fields and its `prompt_ids`. None gets an empty answer.
    """
    dataset, count = run.dataset(), settings.samples
    databases = [get_record_database(dataset, record) if record else None for record in records]
    judges = SandboxCache(get_query_limits(dataset))
    if count > 1:
        for used in dict.fromkeys(filter(None, databases)):
            judges.get_judge(used)  # This fails before the slow part if the model's SQL may not run there.

    replies = _generate_replies(model, run, records, settings, progress, title)
    answers = []
    for index, database in enumerate(databases):
        own_replies = replies[index * count : (index + 1) * count]
        queries = [extract_sql(reply.text, database.dialect) if database else "" for reply in own_replies]
        if count == 1 or database is None:
            answers.append(SqlAnswer(own_replies[0], queries[0]))
        else:
            vote = vote_by_result(queries, judges.get_judge(database).sandbox)
            answers.append(SqlAnswer(own_replies[vote.winner], queries[vote.winner], vote.votes, queries))
    return answers


def _generate_replies(
    model: PreTrainedModel,
    run: Run,
    records: Sequence[Mapping[str, Any] | None],
    settings: EvaluateSettings,
    progress: Progress,
    title: str,
) -> list[Completion]:
    """Return `settings.samples` replies to each record in a row, with as many turns as the run was trained with."""
    dataset, max_turns, count = run.dataset(), run.record.settings.turns, settings.samples
    repeated = [record for record in records for _ in range(count)]
    prompts: list[list[int]] = [record["prompt_ids"] if record else [] for record in repeated]
    # A sample depends only on the seed and its prompt, so `evaluate` and `predict` agree, in any order of questions.
    seeds = ([settings.seed, index % count, *prompt] for index, prompt in enumerate(prompts))
    rngs = list(map(np.random.default_rng, seeds)) if count > 1 else None
    if max_turns > 1:
        return complete_with_tools(model, dataset, repeated, max_turns, settings, progress, title, rngs)
    return complete(model, dataset, prompts, settings, progress, title, rngs)


def _score_replies(
    questions: Sequence[HeldOutQuestion],
    golds: Sequence[Answer | None],
    replies: Sequence[SqlAnswer],
    scorer: ExecutionScorer,
    folder: Path,
) -> SqlScores:
    """Score one model's replies, and write them to `folder` as `answers.jsonl` and in the benchmarks' formats."""
    answers, lines, cut_off = [], [], 0
    for question, gold, generated in zip(questions, golds, replies, strict=True):
        answer = scorer.score(question, gold, generated.sql)
        answers.append(answer)
        if gold and not generated.reply.ended:
            cut_off += 1
        columns = {name: getattr(question, name) for name in _REPORTED_COLUMNS}
        line = {**columns, "reply": generated.reply.text, **asdict(answer), **generated.describe_vote()}
        lines.append(json.dumps(line) + "\n")
    folder.mkdir()
    (folder / "answers.jsonl").write_text("".join(lines))
    write_benchmark_files(folder, questions, [answer.sql for answer in answers])
    return aggregate_scores(questions, answers, cut_off, scorer.with_suites)
