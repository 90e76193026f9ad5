"""Execution accuracy on held-out questions."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from transformers import PreTrainedModel

from goldline.gold.answers import Answer
from goldline.gold.extraction import extract_sql
from goldline.loaders.order import sample_by_id
from goldline.progress import Progress
from goldline.schemas.evaluations import MOMENTS, Evaluation, Scores
from goldline.schemas.manifest import DROPPED
from goldline.schemas.train import EvaluateSettings
from goldline.scoring.execution import ExecutionScorer, Question, ScoredAnswer, scores_of, write_for_scorers
from goldline.store.dataset import Dataset
from goldline.store.runs import Run
from goldline.training.generation import Completion, complete
from goldline.training.objectives.rollouts import explore

_COLUMNS = ("source", "position", "row_id", "question", "database", "gold_sql", "difficulty", "answer")


def evaluate_questions(
    run: Run,
    split: str,
    models: Iterator[PreTrainedModel],
    settings: EvaluateSettings,
    folder: Path,
    progress: Progress,
) -> Evaluation:
    dataset = run.dataset()
    records = held_out(dataset, split)
    questions, marker, scores = _sample(records, settings.limit), ExecutionScorer(dataset), []
    golds = list(map(marker.gold_of, questions))
    prompts = [question.prompt if gold else [] for question, gold in zip(questions, golds, strict=True)]
    asked = [vars(question) if gold else None for question, gold in zip(questions, golds, strict=True)]
    for moment in MOMENTS:
        title = f"evaluate {moment} training"
        if (turns := run.record.settings.turns) > 1:
            replies = explore(next(models), dataset, asked, turns, settings, progress, title)
        else:
            replies = complete(next(models), dataset, prompts, settings, progress, title)
        scores.append(_score(questions, golds, replies, marker, folder / moment))
    sample = len(questions) if len(questions) < len(records) else None
    return Evaluation(split, len(records), sample, golds.count(None), settings.max_new_tokens, scores[0], scores[1])


def held_out(dataset: Dataset, split: str) -> list[Question]:
    """Every record that the split was given, kept or dropped, in the order of its file."""
    questions = []
    for fate in (split, DROPPED):
        examples = dataset.examples(fate)
        for row, record in enumerate(dataset.rows(fate, [*_COLUMNS, "evidence", "split"]).to_pylist()):
            if record.pop("split") == split:
                questions.append(Question(**record, audited=fate == split, prompt=examples[row].prompt.tolist()))
    order = {source.name: number for number, source in enumerate(dataset.manifest.sources)}
    return sorted(questions, key=lambda question: (order[question.source], question.position))


def _sample(questions: list[Question], limit: int | None) -> list[Question]:
    """Chosen by id, so that it spans the file's databases."""
    return [questions[number] for number in sorted(sample_by_id([one.row_id for one in questions], limit))]


def _score(
    questions: Sequence[Question],
    golds: Sequence[Answer | None],
    replies: Sequence[Completion],
    marker: ExecutionScorer,
    folder: Path,
) -> Scores:
    marks, lines, cut_off = [], [], 0
    for question, gold, reply in zip(questions, golds, replies, strict=True):
        marks.append(marker.mark(question, gold, extract_sql(reply.text)) if gold else ScoredAnswer(""))
        cut_off += bool(gold) and not reply.ended
        about = {name: getattr(question, name) for name in _COLUMNS if name != "answer"}
        lines.append(json.dumps(about | {"reply": reply.text} | asdict(marks[-1])) + "\n")
    folder.mkdir()
    (folder / "answers.jsonl").write_text("".join(lines))
    write_for_scorers(folder, questions, [mark.sql for mark in marks])
    return scores_of(questions, marks, cut_off)
