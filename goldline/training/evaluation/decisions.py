"""The evaluator for `decisions` datasets: accuracy and calibration, by workflow and by type of question."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean

import numpy as np
from transformers import PreTrainedModel

from goldline.schemas.decisions import SCORE, DecisionSequence, Question
from goldline.schemas.evaluations import CalibrationBin, DecisionEvaluation, DecisionScores
from goldline.schemas.evaluations.rows import Tally
from goldline.training.devices import explain_out_of_memory
from goldline.training.evaluation.context import EvaluationContext
from goldline.training.objectives.calibration import FloatArray, get_temperatures, softmax
from goldline.training.objectives.decide import predict_logits

CALIBRATION_BINS = 15
_MIN_PROBABILITY = 1e-300
"""Probabilities are raised to this before their logarithm is taken, so that the log loss is finite."""


@dataclass(frozen=True)
class AnsweredQuestion:
    """A question that has gold, with the model's probability for each of its labels."""

    question: Question
    uncalibrated: FloatArray
    calibrated: FloatArray
    flipped: bool
    """Whether the model chooses another label when it sees the labels in reverse order."""

    @property
    def gold(self) -> FloatArray:
        return np.array(self.question.target)

    @property
    def correct_labels(self) -> FloatArray:
        """A mask with 1 for the label that the gold names or, if it names none, for each of its likeliest labels."""
        is_named = [label == self.question.label for label in self.question.labels]
        return np.array(is_named if any(is_named) else self.gold == self.gold.max(), float)

    @property
    def accuracy(self) -> float:
        return float(self.correct_labels[self.calibrated.argmax()])

    @property
    def log_loss(self) -> float:
        return float(-self.gold @ np.log(np.maximum(self.calibrated, _MIN_PROBABILITY)))

    @property
    def brier(self) -> float:
        return float(((self.calibrated - self.gold) ** 2).sum())


def evaluate_decisions(context: EvaluationContext) -> DecisionEvaluation:
    """Score the final model. The starting model's head is random, so the baseline is chance instead."""
    model, sample = context.load_model("after"), context.sample_split()
    workflows = context.dataset.rows(context.split, ["workflow"])["workflow"].to_pylist()
    all_sequences = context.dataset.decisions(context.split)
    sequence_rows = all_sequences.examples.rows  # A row with many questions is several sequences.
    indices = np.flatnonzero(np.isin(sequence_rows, sample.rows))
    answers_by_sequence = _answer_questions(context, model, [all_sequences[index] for index in indices.tolist()])

    # A group's key is a workflow and a question type, where None means all of them.
    groups: defaultdict[tuple[str | None, str | None], list[AnsweredQuestion]] = defaultdict(list)
    answers_by_row: defaultdict[int, list[AnsweredQuestion]] = defaultdict(list)
    for row, answers in zip(sequence_rows[indices].tolist(), answers_by_sequence, strict=True):
        for answer in answers:
            answers_by_row[row].append(answer)
            for key in product({None, workflows[row]}, {None, answer.question.type}):
                groups[key].append(answer)
    context.save_row_scores({row: _tally_row(answers) for row, answers in answers_by_row.items()})
    scores = [compute_scores(workflow, question_type, answers) for (workflow, question_type), answers in groups.items()]
    return DecisionEvaluation(
        split=context.split,
        records=sample.total,
        sample=sample.size_if_partial,
        temperatures=get_temperatures(model),
        scores=sorted(scores, key=lambda group: (group.workflow or "", group.type or "")),
        reliability={
            "before": _bin_by_confidence(groups[None, None], calibrated=False),
            "after": _bin_by_confidence(groups[None, None], calibrated=True),
        },
    )


def _answer_questions(
    context: EvaluationContext, model: PreTrainedModel, sequences: Sequence[DecisionSequence]
) -> list[list[AnsweredQuestion]]:
    """Run the model with the labels in both orders, and return each sequence's answers to the questions with gold."""
    pad_id, batch_size = context.dataset.manifest.tokenizer.pad_id, context.settings.batch_size
    with explain_out_of_memory("evaluate.batch_size"):
        in_order = predict_logits(model, sequences, pad_id, batch_size, context.progress, "evaluate")
        in_reverse = predict_logits(
            model, sequences, pad_id, batch_size, context.progress, "evaluate with labels reversed", reverse_labels=True
        )
    temperatures = get_temperatures(model)
    answers: list[list[AnsweredQuestion]] = [[] for _ in sequences]
    for index, sequence in enumerate(sequences):
        for question, logits, reverse_logits in zip(
            sequence.questions, in_order[index], in_reverse[index], strict=True
        ):
            if question.target:
                calibrated = softmax(logits, temperatures.get(question.type, 1))
                flipped = logits.argmax() != reverse_logits.argmax()
                answers[index].append(AnsweredQuestion(question, softmax(logits), calibrated, flipped))
    return answers


def _tally_row(answers: Sequence[AnsweredQuestion]) -> dict[str, Tally]:
    return {
        "accuracy": Tally(sum(answer.accuracy for answer in answers), len(answers)),
        "log_loss": Tally(sum(answer.log_loss for answer in answers), len(answers)),
        "brier": Tally(sum(answer.brier for answer in answers), len(answers)),
    }


def compute_scores(
    workflow: str | None, question_type: str | None, answers: Sequence[AnsweredQuestion]
) -> DecisionScores:
    """Score one group of answers. `workflow` and `question_type` only label the result."""
    expected_value_errors = [
        abs((answer.calibrated - answer.gold) @ np.arange(len(answer.gold)))
        for answer in answers
        if answer.question.type == SCORE
    ]
    flips = [answer.flipped for answer in answers if answer.question.type != SCORE]
    return DecisionScores(
        workflow=workflow,
        type=question_type,
        questions=len(answers),
        chance=fmean(answer.correct_labels.mean() for answer in answers),
        accuracy=fmean(answer.accuracy for answer in answers),
        log_loss=fmean(answer.log_loss for answer in answers),
        brier=fmean(answer.brier for answer in answers),
        ece_before=_compute_calibration_error(answers, calibrated=False),
        ece_after=_compute_calibration_error(answers, calibrated=True),
        mean_error=fmean(expected_value_errors) if expected_value_errors else None,
        flips=fmean(flips) if flips else None,
    )


def _compute_calibration_error(answers: Sequence[AnsweredQuestion], calibrated: bool) -> float:
    """Return the expected calibration error (ECE): the gap between confidence and accuracy, averaged over the bins."""
    bins = _bin_by_confidence(answers, calibrated)
    return sum(abs(group.confidence - group.accuracy) * group.questions for group in bins) / len(answers)


def _bin_by_confidence(answers: Sequence[AnsweredQuestion], calibrated: bool) -> list[CalibrationBin]:
    """Return the non-empty bins of a reliability diagram, from the least confident to the most.

    An answer's accuracy is the probability that the gold gives to the label that the model chose.
    """
    points_by_bin = defaultdict(list)
    for answer in answers:
        probabilities = answer.calibrated if calibrated else answer.uncalibrated
        confidence, accuracy = probabilities.max(), answer.gold[probabilities.argmax()]
        points_by_bin[min(int(confidence * CALIBRATION_BINS), CALIBRATION_BINS - 1)].append((confidence, accuracy))
    bins = []
    for _, points in sorted(points_by_bin.items()):
        mean_confidence, mean_accuracy = np.mean(points, axis=0).tolist()
        bins.append(CalibrationBin(len(points), mean_confidence, mean_accuracy))
    return bins
