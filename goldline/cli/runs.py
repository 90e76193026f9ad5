"""evaluate and predict: using a trained model."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from goldline.cli.options import Device, Json, RunAddress
from goldline.cli.terminal import bars, err, out, print_json
from goldline.schemas.evaluations import Evaluation
from goldline.schemas.train import EvaluateSettings

MaxNewTokens = Annotated[int, Option(min=1, help="Where an answer that hasn't ended is cut off.")]
BatchSize = Annotated[int, Option(min=1, help="Answers written at once.")]


def evaluate(
    run: RunAddress,
    split: Annotated[str | None, Option(help="test or validation. By default test, if it has rows.")] = None,
    limit: Annotated[int | None, Option(min=1, help="Score a fixed sample of this many records.")] = None,
    max_new_tokens: MaxNewTokens = EvaluateSettings.max_new_tokens,
    batch_size: BatchSize = EvaluateSettings.batch_size,
    prompts: Annotated[int, Option(min=1, help="For text: passages to continue.")] = EvaluateSettings.prompts,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Score a run's model on a held-out split, before and after its training."""
    from goldline.cli import summaries
    from goldline.store.runs import Run
    from goldline.tasks import train

    opened, settings = Run.open(run), EvaluateSettings(split, limit, max_new_tokens, batch_size, prompts)
    with bars() as progress:
        evaluation = opened.evaluation(settings) or train.evaluate(opened, settings, progress, device)
    if json:
        print_json(asdict(evaluation))
        return
    if not isinstance(evaluation, Evaluation):
        out.print(summaries.evaluation_text(evaluation))
        out.print(f"\nStored in: {summaries.nearby(opened.evaluation_folder(settings))}")
        return
    before, after = evaluation.before.by_difficulty, evaluation.after.by_difficulty
    rows = [("", "before", "after"), *((label, before[label], score) for label, score in after.items())]
    out.print(f"{summaries.evaluation_text(evaluation)}\n\nAudited questions by difficulty:\n{summaries.aligned(rows)}")
    out.print(
        f"\nAnswers, also for Spider's and BIRD's scorers: {summaries.nearby(opened.evaluation_folder(settings))}"
    )


def predict(
    run: RunAddress,
    questions: Annotated[str, Argument(metavar="INPUT", help="A file of records; or one, with --database or --text.")],
    database: Annotated[
        str | None, Option(metavar="NAME", help="The database that INPUT, a question, is about.")
    ] = None,
    text: Annotated[bool, Option("--text", help="INPUT is a text to continue, or to label.")] = False,
    databases: Annotated[Path | None, Option(metavar="DIR", help="By default the dataset's own databases.")] = None,
    max_new_tokens: MaxNewTokens = EvaluateSettings.max_new_tokens,
    batch_size: BatchSize = EvaluateSettings.batch_size,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Write SQL for new questions, continue texts, reply to conversations, or decide: one line for each."""
    from goldline.cli import summaries
    from goldline.commands.predict import predict
    from goldline.store.runs import Run

    opened, settings = Run.open(run), EvaluateSettings(None, None, max_new_tokens, batch_size)
    record = {"question": questions, "database": database} if database else {"text": questions}
    asked = [record] if database or text else Path(questions)
    with bars() as progress:
        records = predict(opened, asked, databases, settings, progress, device)
    for answered in records:
        if json:
            print_json(answered)
            continue
        if warning := answered["problem"] or summaries.prediction_warning(answered):
            err.print(f"Position {answered['position']}: {warning}.")
        print(" ".join(summaries.prediction_text(answered).splitlines()))
