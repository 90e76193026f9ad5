"""Train and score on a copied dataset folder or from a bucket, with only the training libraries installed."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from goldline.config.user_code import resolve_reference
from goldline.errors import InputError, TransientError
from goldline.progress import LogProgress
from goldline.schemas.train import DEVICES, SECTIONS, EvaluateSettings, TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.model_files import find_model
from goldline.store.runs import Run

_TRAIN: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("objective", "revision", "decay"), str),
    **dict.fromkeys(("steps", "batch_size", "context", "seed", "checkpoint_every", "keep_checkpoints"), int),
    **dict.fromkeys(("learning_rate", "weight_decay", "warmup", "gradient_clip", "label_similarity"), float),
    **dict.fromkeys(("overrides", *SECTIONS), json.loads),
    **dict.fromkeys(("micro_batch_tokens", "turns"), int),
}
_SWITCHES = ("pack", "activation_checkpointing", "compile")
_EVALUATE: dict[str, Callable[[str], object]] = {
    "split": str,
    **dict.fromkeys(("limit", "max_new_tokens", "batch_size", "prompts", "prompt_tokens", "continuation_tokens"), int),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m goldline.training", description=__doc__, argument_default=argparse.SUPPRESS
    )
    parser.add_argument("dataset", help="STORE/NAME or STORE/NAME@VERSION")
    parser.add_argument("--model", required=True, type=_model, help="a Hub id, a path, or an architecture as JSON")
    parser.add_argument("--base", type=_model, help="as the recipe's train.base")
    parser.add_argument("--device", choices=DEVICES, default="auto")
    for name, kind in _TRAIN.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, help=f"as the recipe's train.{name}")
    for name in _SWITCHES:
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, action=argparse.BooleanOptionalAction, help=f"as the recipe's train.{name}")
    for name, kind in _EVALUATE.items():
        parser.add_argument(f"--evaluate-{name.replace('_', '-')}", type=kind, help=f"as the recipe's evaluate.{name}")
    parser.add_argument("--no-evaluate", action="store_true", default=False, help="train only")
    parser.add_argument(
        "--resume-from", metavar="RUN", default=None, help="go on from another run, which may have seen other data"
    )
    return parser


def _model(text: str) -> str | dict[str, Any]:
    if text.lstrip().startswith("{"):
        return dict(json.loads(text))
    return str(find_model(Path(text).resolve())) if Path(text).exists() else text


def _training(given: dict[str, Any]) -> TrainSettings:
    names = ("model", "base", "device", *_TRAIN, *_SWITCHES)
    try:
        settings = TrainSettings.from_fields({name: given[name] for name in names if name in given})
    except TypeError as error:
        flags = "--lora, --sft-first, --grpo and --sdpo each take a JSON object of the recipe's keys"
        raise InputError(f"{flags}: {error}.") from None
    if settings.sdpo and (function := settings.sdpo.hint_function):
        return replace(settings, sdpo=replace(settings.sdpo, hint_function=resolve_reference(function, Path.cwd())))
    return settings


def main() -> None:
    given = vars(_parser().parse_args())
    progress = LogProgress(lambda line: print(line, file=sys.stderr))
    try:
        training = _training(given)
        scoring = EvaluateSettings(**{name: given[key] for name in _EVALUATE if (key := f"evaluate_{name}") in given})
        dataset = Dataset.open(given["dataset"])
        from goldline.training import distributed, loop
        from goldline.training.evaluation import evaluate as evaluation

        run = loop.train(dataset, training, progress, Run.open(given["resume_from"]) if given["resume_from"] else None)
        if distributed.own_rank():
            return
        unscored = given["no_evaluate"] or not (scoring.split or scoring.split_among(dataset.manifest.rows))
        unscored = unscored or dataset.manifest.kind not in evaluation.EVALUATORS
        scores = None if unscored else evaluation.evaluate(run, scoring, progress, training.device)
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except TransientError as error:
        sys.exit(str(error))
    print(json.dumps({"run": str(run), **json.loads(run.record.to_json()), "evaluation": scores and asdict(scores)}))


if __name__ == "__main__":
    main()
