"""The commands that use a trained model: `evaluate` and `predict`."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from goldline.cli.options import Device, Encoding, Json, Quoted, RecordsKey, RunAddress, Sheet
from goldline.cli.terminal import err, out, print_json, progress_bars
from goldline.escaping import escape_control_characters
from goldline.schemas.evaluations import SqlEvaluation
from goldline.schemas.train import EvaluateSettings

MaxNewTokens = Annotated[int, Option(min=1, help="The maximum number of tokens to generate for one answer.")]
BatchSize = Annotated[int, Option(min=1, help="How many records to run through the model at once.")]
Samples = Annotated[int, Option(min=1, help="For SQL: sample this many answers, and choose by their commonest result.")]
Temperature = Annotated[float, Option(help="The temperature for --samples.")]
Seed = Annotated[int, Option(min=0, help="The random seed for --samples.")]


def evaluate(
    address: RunAddress,
    split: Annotated[
        str | None, Option(help="The split to score: test or validation. Default: test, unless it is empty.")
    ] = None,
    limit: Annotated[int | None, Option(min=1, help="Score only a fixed sample of this many records.")] = None,
    max_new_tokens: MaxNewTokens = EvaluateSettings.max_new_tokens,
    batch_size: BatchSize = EvaluateSettings.batch_size,
    prompts: Annotated[
        int, Option(min=1, help="For text datasets: how many passages the model continues.")
    ] = EvaluateSettings.prompts,
    samples: Samples = EvaluateSettings.samples,
    temperature: Temperature = EvaluateSettings.temperature,
    seed: Seed = EvaluateSettings.seed,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Score a trained model on a held-out split.

    The model is scored both before and after its training. The scores are stored with the run, and are reused when the
    same settings are given again.
    """
    from goldline.cli import summaries
    from goldline.store.runs import Run
    from goldline.tasks import train

    run = Run.open(address)
    settings = EvaluateSettings(
        split, limit, max_new_tokens, batch_size, prompts, samples=samples, temperature=temperature, seed=seed
    )
    with progress_bars() as progress:
        evaluation = train.evaluate(run, settings, progress, device)
    if json:
        print_json(asdict(evaluation))
        return
    out.print(summaries.format_evaluation(evaluation))
    folder = summaries.format_location(run.evaluation_folder(settings))
    if isinstance(evaluation, SqlEvaluation):  # Only SQL evaluations have difficulties, and files for other scorers.
        before, after = evaluation.before.by_difficulty, evaluation.after.by_difficulty
        rows = [("", "before", "after"), *((label, before[label], score) for label, score in after.items())]
        out.print(f"\nAudited questions by difficulty:\n{summaries.format_table(rows)}")
        out.print(f"\nThe model's answers, also in the formats of Spider's and BIRD's scorers, are in {folder}")
    else:
        out.print(f"\nThe results are in {folder}")


def predict(
    address: RunAddress,
    model_input: Annotated[
        str, Argument(metavar="INPUT", help="A file of records. With --database or --text, the input itself.")
    ],
    database: Annotated[
        str | None, Option(metavar="NAME", help="Treat INPUT as one question about this database.")
    ] = None,
    text: Annotated[bool, Option("--text", help="Treat INPUT as one text to continue, label or answer.")] = False,
    databases: Annotated[
        list[str] | None,
        Option(metavar="DIR", help="A folder or a postgresql:// address. Repeatable. Default: the dataset's own."),
    ] = None,
    descriptions: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="A file or folder that describes the databases' columns. Repeatable."),
    ] = None,
    max_new_tokens: MaxNewTokens = EvaluateSettings.max_new_tokens,
    batch_size: BatchSize = EvaluateSettings.batch_size,
    samples: Samples = EvaluateSettings.samples,
    temperature: Temperature = EvaluateSettings.temperature,
    seed: Seed = EvaluateSettings.seed,
    device: Device = "auto",
    json: Json = False,
    encoding: Encoding = None,
    sheet: Sheet = None,
    quoted: Quoted = None,
    records_key: RecordsKey = None,
) -> None:
    """Run a trained model on new inputs.

    Depending on the kind of dataset, the model writes SQL, continues a text, replies to a conversation or chooses
    labels. One line is printed for each input.
    """
    from goldline.commands.predict import predict as predict_records
    from goldline.gold.engines.database import parse_places
    from goldline.sources.readers.options import ReadOptions
    from goldline.store.runs import Run

    run = Run.open(address)
    inputs: Path | list[dict[str, str]]
    if database:
        inputs = [{"question": model_input, "database": database}]
    elif text:
        inputs = [{"question" if run.dataset().manifest.kind == "sql" else "text": model_input}]
    else:
        inputs = Path(model_input)
    settings = EvaluateSettings(
        max_new_tokens=max_new_tokens, batch_size=batch_size, samples=samples, temperature=temperature, seed=seed
    )
    with progress_bars() as progress:
        read_options = ReadOptions(encoding, sheet, quoted, records_key)
        places = parse_places(databases) if databases else []
        predictions = predict_records(run, inputs, places, settings, progress, device, read_options, descriptions or [])
    is_continuation = run.dataset().manifest.kind == "text"
    for prediction in predictions:
        if json:
            print_json(prediction)
            continue
        if warning := _find_warning(prediction, is_continuation):
            err.print(f"Position {prediction['position']}: {warning}.")
        print(escape_control_characters(" ".join(_format_prediction(prediction).splitlines())))


def _find_warning(prediction: Mapping[str, Any], is_continuation: bool) -> str | None:
    """Return why a prediction is missing or may be unreliable. The continuation of a text is expected to be cut off."""
    if prediction["problem"]:
        return str(prediction["problem"])
    if prediction.get("shortened"):
        return "the state was truncated to fit the context"
    if prediction.get("cut_off") and not is_continuation:
        return "the answer was cut off"
    if prediction.get("votes") == 0:
        return "none of the sampled queries runs"
    return None


def _format_prediction(prediction: Mapping[str, Any]) -> str:
    """Return the generated SQL or text, or else each chosen label with its probability."""
    if "answers" not in prediction:
        return str(prediction.get("sql", prediction["reply"]) or "")
    labels = []
    for question, answer in (prediction["answers"] or {}).items():
        label = answer["label"]
        labels.append(f"{question}: {label} ({answer['probabilities'][label]:.0%})")
    return "; ".join(labels)
