"""Train and score a model on a published dataset, in a folder or a bucket. Only the training libraries are needed.

Each flag is a key of the recipe's `train` section, or with `--evaluate-` of its `evaluate` section. A key that holds
a mapping takes JSON. The result is printed as one line of JSON.
"""

import argparse
import ast
import inspect
import json
import sys
import typing
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from goldline.config.user_code import resolve_reference
from goldline.errors import InputError, TransientError
from goldline.progress import LogProgress
from goldline.schemas.train import DEVICES, STRATEGIES, EvaluateSettings, TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.model_files import find_model
from goldline.store.runs import Run

_EVALUATE_PREFIX = "evaluate_"
_PROGRESS = LogProgress(lambda line: print(line, file=sys.stderr))


def main() -> None:
    """Run the command. It exits with 2 for bad input, and with 1 for a failure that may pass if it is run again."""
    arguments = _build_parser().parse_args()
    try:
        _train_and_evaluate(arguments)
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except TransientError as error:
        sys.exit(str(error))


def _train_and_evaluate(arguments: argparse.Namespace) -> None:
    train_settings = _read_train_settings(arguments)
    evaluate_settings = EvaluateSettings(**_read_flags(arguments, EvaluateSettings, _EVALUATE_PREFIX))
    dataset = Dataset.open(arguments.dataset)
    resume_from = Run.open(arguments.resume_from) if arguments.resume_from else None

    # torch takes seconds to import, so `--help` and mistakes in the flags are handled first.
    from goldline.training import distributed, loop
    from goldline.training.evaluation import evaluate as evaluation

    run = loop.train(dataset, train_settings, _PROGRESS, resume_from)
    if distributed.get_rank() != 0:
        return

    has_split = evaluate_settings.should_score(dataset.manifest.rows)
    scores = None
    if not arguments.no_evaluate and has_split and dataset.manifest.kind in evaluation.EVALUATORS:
        device, report_to = train_settings.device, train_settings.report_to or ()
        scores = asdict(evaluation.evaluate(run, evaluate_settings, _PROGRESS, device, report_to))
    print(json.dumps({"run": str(run), **json.loads(run.record.to_json()), "evaluation": scores}))


class _StoreLast(argparse.Action):
    """Stores a flag's value, and warns if it replaces an earlier one. argparse would do so silently."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: object, values: object, flag: object = None) -> None:
        if getattr(namespace, self.dest, None) is not None:
            _PROGRESS.warn(f"{flag} is given more than once. Only its last value is used.")
        setattr(namespace, self.dest, values)


def _build_parser() -> argparse.ArgumentParser:
    # With SUPPRESS, a flag that isn't given is absent from the result, so the settings' own default applies.
    parser = argparse.ArgumentParser(
        "python -m goldline.training", description=__doc__, argument_default=argparse.SUPPRESS
    )
    parser.register("action", None, _StoreLast)
    parser.add_argument("dataset", help="The dataset's address: STORE/NAME or STORE/NAME@VERSION.")
    parser.add_argument("--no-evaluate", action="store_true", default=False, help="Train without scoring the model.")
    parser.add_argument(
        "--resume-from",
        metavar="RUN",
        default=None,
        help="Continue from the last checkpoint of another run, which may have been trained on other data.",
    )
    special_options: dict[str, dict[str, Any]] = {
        "model": {"type": _parse_model, "required": True},
        "base": {"type": _parse_model},
        "device": {"choices": DEVICES},
        "report_to": {"type": lambda names: names.replace(",", " ").split(), "metavar": "NAME,NAME"},
        "distributed": {"choices": STRATEGIES},
    }
    for title, settings_class, prefix in (
        ("train", TrainSettings, ""),
        ("evaluate", EvaluateSettings, _EVALUATE_PREFIX),
    ):
        group = parser.add_argument_group(f"{title} settings")
        hints = typing.get_type_hints(settings_class)
        docstrings = _read_field_docstrings(settings_class)
        for field in fields(settings_class):
            name = prefix + field.name
            options = special_options.get(name) or _options_for_type(hints[field.name])
            help_text = docstrings[field.name].replace("%", "%%")
            group.add_argument(f"--{name.replace('_', '-')}", help=help_text, **options)
    return parser


def _options_for_type(hint: Any) -> dict[str, Any]:
    """Return the argparse options that parse a setting with this annotation, which is `X` or `X | None`."""
    value_type: Callable[..., object] = typing.get_args(hint)[0] if typing.get_args(hint) else hint
    if value_type is bool:
        return {"action": argparse.BooleanOptionalAction}
    if value_type in (str, int, float):
        return {"type": value_type}
    return {"type": json.loads, "metavar": "JSON"}


def _read_field_docstrings(settings_class: type) -> dict[str, str]:
    """Return the docstring under each field of a dataclass. Python keeps these only in the source."""
    class_definition = ast.parse(inspect.getsource(settings_class)).body[0]
    docstrings = {}
    for statements in pairwise(ast.iter_child_nodes(class_definition)):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(docstring))):
                docstrings[name] = docstring
    return docstrings


def _parse_model(text: str) -> str | dict[str, Any]:
    """Parse `--model` or `--base` as architecture fields in JSON, as a local path, or else as a Hub id."""
    if text.lstrip().startswith("{"):
        return dict(json.loads(text))
    if Path(text).exists():
        return str(find_model(Path(text).resolve()))
    return text


def _read_flags(arguments: argparse.Namespace, settings_class: type, prefix: str = "") -> dict[str, Any]:
    """Return the values of the flags that were given for this settings class, by field name."""
    names = [field.name for field in fields(settings_class)]
    return {name: getattr(arguments, prefix + name) for name in names if prefix + name in arguments}


def _read_train_settings(arguments: argparse.Namespace) -> TrainSettings:
    try:
        settings = TrainSettings.from_fields(_read_flags(arguments, TrainSettings))
    except TypeError as error:
        raise InputError(
            f"--lora, --sft-first, --grpo, --sdpo and --dpo each take a JSON object of the recipe's keys: {error}."
        ) from None
    if settings.sdpo and settings.sdpo.hint_function:
        hint_function = resolve_reference(settings.sdpo.hint_function, Path.cwd())
        return replace(settings, sdpo=replace(settings.sdpo, hint_function=hint_function))
    return settings


if __name__ == "__main__":
    main()
