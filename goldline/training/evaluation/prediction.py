"""Answering new records with a run's final model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from transformers import PreTrainedModel

from goldline.errors import InputError
from goldline.progress import Progress
from goldline.schemas.decisions import Question
from goldline.schemas.train import EvaluateSettings
from goldline.store.runs import Run
from goldline.tokenizing.decisions import DecisionEncoder
from goldline.training.devices import explain_out_of_memory
from goldline.training.evaluation.sql import answer_questions
from goldline.training.generation import complete
from goldline.training.models.loading import max_sequence_length
from goldline.training.objectives.calibration import FloatArray, get_temperatures, softmax
from goldline.training.objectives.decide import predict_logits

Record: TypeAlias = dict[str, Any]
Predictor: TypeAlias = Callable[[PreTrainedModel, Run, Sequence[Record], EvaluateSettings, Progress], list[Record]]
"""A function that takes records from a kind's `prepare_prediction`, and returns the fields of each one's answer."""

_INPUT_ONLY_FIELDS = ("prompt_ids", "path", "descriptions", "evidence", "questions")
"""These fields are needed to run the model, and are left out of the results."""


def predict(
    model: PreTrainedModel, run: Run, records: Sequence[Record], settings: EvaluateSettings, progress: Progress
) -> list[Record]:
    """Return each record with the model's answer added.

    A record that has a `problem` is not given to the model, and its answer fields are None. Raises `InputError` if
    every record has one.
    """
    records = [_check_prompt_length(record, max_sequence_length(model)) for record in records]
    if all(record["problem"] for record in records):
        raise InputError(f"No record fits the model. At position 0: {records[0]['problem']}.")
    predictor = PREDICTORS.get(run.dataset().manifest.kind, _predict_replies)
    answers = predictor(model, run, [record for record in records if not record["problem"]], settings, progress)
    empty_answer = dict.fromkeys(answers[0])
    remaining_answers = iter(answers)
    results = []
    for record in records:
        fields = {name: value for name, value in record.items() if name not in _INPUT_ONLY_FIELDS}
        results.append(fields | (empty_answer if record["problem"] else next(remaining_answers)))
    return results


def _check_prompt_length(record: Record, max_length: int | None) -> Record:
    """Give the record a `problem` if its prompt leaves no room for a reply, which would otherwise just be empty."""
    length = len(record.get("prompt_ids") or ())
    if record["problem"] or max_length is None or length < max_length:
        return record
    return record | {"problem": f"the prompt has {length:,} tokens, and the model takes {max_length:,} with its reply"}


def _predict_replies(
    model: PreTrainedModel, run: Run, records: Sequence[Record], settings: EvaluateSettings, progress: Progress
) -> list[Record]:
    """Decode a reply to each record greedily."""
    replies = complete(model, run.dataset(), [record["prompt_ids"] for record in records], settings, progress)
    return [{"reply": reply.text, "cut_off": not reply.ended} for reply in replies]


def _predict_sql(
    model: PreTrainedModel, run: Run, records: Sequence[Record], settings: EvaluateSettings, progress: Progress
) -> list[Record]:
    return [
        {"reply": answer.reply.text, "cut_off": not answer.reply.ended, "sql": answer.sql, **answer.describe_vote()}
        for answer in answer_questions(model, run, records, settings, progress)
    ]


def _predict_decisions(
    model: PreTrainedModel, run: Run, records: Sequence[Record], settings: EvaluateSettings, progress: Progress
) -> list[Record]:
    """Answer each record's questions. A record with many questions is encoded as several sequences."""
    dataset, temperatures = run.dataset(), get_temperatures(model)
    encoder = DecisionEncoder.from_stored(
        dataset.tokenizer_files(), dataset.manifest.tokenizer, dataset.settings("decisions")
    )
    sequences_by_record = [encoder(record) for record in records]
    all_sequences = [sequence for sequences in sequences_by_record for sequence in sequences]
    with explain_out_of_memory("--batch-size"):
        remaining_logits = iter(predict_logits(model, all_sequences, encoder.pad_id, settings.batch_size, progress))

    results: list[Record] = []
    for sequences in sequences_by_record:
        answers = {}
        for sequence in sequences:
            for question, logits in zip(sequence.questions, next(remaining_logits), strict=True):
                answers[question.name] = _describe_answer(question, logits, temperatures)
        results.append({"answers": answers, "shortened": any(sequence.cut for sequence in sequences)})
    return results


def _describe_answer(question: Question, logits: FloatArray, temperatures: Mapping[str, float]) -> Record:
    probabilities = softmax(logits, temperatures.get(question.type, 1))
    return {
        "type": question.type,
        "label": question.labels[logits.argmax()],
        "probabilities": dict(zip(question.labels, probabilities.tolist(), strict=True)),
        "calibrated": question.type in temperatures,
    }


PREDICTORS: dict[str, Predictor] = {"sql": _predict_sql, "decisions": _predict_decisions}
"""The predictors for the kinds that need their own. Any other kind gets the model's reply as text."""
