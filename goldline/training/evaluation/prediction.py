"""What a run's final model makes of new records."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from transformers import PreTrainedModel

from goldline.gold.extraction import extract_sql
from goldline.progress import Progress
from goldline.schemas.decisions import Question
from goldline.schemas.train import EvaluateSettings
from goldline.store.runs import Run
from goldline.tokenizing.decisions import DecisionEncoder
from goldline.training.devices import explain_out_of_memory
from goldline.training.generation import complete
from goldline.training.objectives.calibration import Numbers, softmax, temperatures_of
from goldline.training.objectives.decide import logits_of
from goldline.training.objectives.rollouts import explore

Record: TypeAlias = dict[str, Any]
Predictor: TypeAlias = Callable[[PreTrainedModel, Run, Sequence[Record], EvaluateSettings, Progress], list[Record]]
"""Takes records as a kind's `ask` gives them, and returns the fields of each one's answer."""

_FOR_THE_MODEL = ("prompt_ids", "path", "evidence", "questions")


def _replies(
    model: PreTrainedModel, run: Run, records: Sequence[Record], settings: EvaluateSettings, progress: Progress
) -> list[Record]:
    if (turns := run.record.settings.turns) > 1:
        replies = explore(model, run.dataset(), records, turns, settings, progress)
    else:
        replies = complete(model, run.dataset(), [one["prompt_ids"] for one in records], settings, progress)
    return [{"reply": reply.text, "cut_off": not reply.ended} for reply in replies]


def _queries(
    model: PreTrainedModel, run: Run, records: Sequence[Record], settings: EvaluateSettings, progress: Progress
) -> list[Record]:
    return [one | {"sql": extract_sql(one["reply"])} for one in _replies(model, run, records, settings, progress)]


def _decisions(
    model: PreTrainedModel, run: Run, records: Sequence[Record], settings: EvaluateSettings, progress: Progress
) -> list[Record]:
    dataset, temperatures = run.dataset(), temperatures_of(model)
    encoder = DecisionEncoder.stored(
        dataset.tokenizer_files(), dataset.manifest.tokenizer, dataset.settings("decisions")
    )
    rows = list(map(encoder, records))
    with explain_out_of_memory("--batch-size"):
        logits = iter(
            logits_of(model, [one for row in rows for one in row], encoder.pad_id, settings.batch_size, progress)
        )

    def answer(question: Question, own: Numbers) -> Record:
        chances = dict(zip(question.labels, softmax(own, temperatures.get(question.type, 1)).tolist(), strict=True))
        label = question.labels[own.argmax()]
        return {
            "type": question.type,
            "label": label,
            "probabilities": chances,
            "calibrated": question.type in temperatures,
        }

    return [
        {
            "answers": {
                q.name: answer(q, own) for one in row for q, own in zip(one.questions, next(logits), strict=True)
            },
            "shortened": any(one.cut for one in row),
        }
        for row in rows
    ]


PREDICTORS: dict[str, Predictor] = {"sql": _queries, "decisions": _decisions}
"""For any other kind, the model's reply."""


def predict(
    model: PreTrainedModel, run: Run, records: Sequence[Record], settings: EvaluateSettings, progress: Progress
) -> list[Record]:
    """A record that has a `problem` gets nulls. At least one has none."""
    predictor = PREDICTORS.get(run.dataset().manifest.kind, _replies)
    answers = predictor(model, run, [one for one in records if not one["problem"]], settings, progress)
    given, nothing = iter(answers), dict.fromkeys(answers[0])
    return [
        {name: value for name, value in one.items() if name not in _FOR_THE_MODEL}
        | (nothing if one["problem"] else next(given))
        for one in records
    ]
