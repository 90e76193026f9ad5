"""The commands that run a Prefect flow: `run`, `build` and `train`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from goldline.cli.options import Json, Ray, Recipe, ResumeFrom, RetrainTokenizer, Store, Workers
from goldline.cli.terminal import err, out, print_json, progress_bars
from goldline.errors import InputError

if TYPE_CHECKING:
    from goldline.flows.launch import Outcome, Request

Assignments = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help=(
            "Change a recipe key for this run, as in --set train.steps=50. It may be given several times. The effect "
            "is that of editing the recipe: paths start at its folder, and a new version becomes the latest."
        ),
    ),
]
Processes = Annotated[
    int | None, Option(min=1, metavar="N", help="Train in N processes, each with its own GPU. Overrides the recipe.")
]


def run(
    recipe: Recipe,
    store: Store = None,
    assignments: Assignments = None,
    workers: Workers = None,
    ray: Ray = None,
    retrain_tokenizer: RetrainTokenizer = False,
    resume_from: ResumeFrom = None,
    processes: Processes = None,
    json: Json = False,
) -> None:
    """Build the recipe's dataset, train a model on it, and score the model."""
    from goldline.flows import launch

    with progress_bars() as progress:
        request = _make_request(recipe, store, assignments, workers, ray, processes)
        outcome = launch.run(request, retrain_tokenizer, resume_from, progress)
    if outcome.run is None:
        err.print(f"{recipe} has no `train` section, so no model is trained.")
    _print_outcome(outcome, json)


def build(
    recipe: Recipe,
    store: Store = None,
    assignments: Assignments = None,
    workers: Workers = None,
    ray: Ray = None,
    retrain_tokenizer: RetrainTokenizer = False,
    sample: Annotated[
        int | None, Option(min=1, metavar="N", help="Only try the recipe on about N records, and publish nothing.")
    ] = None,
    json: Json = False,
) -> None:
    """Build the recipe's dataset, and publish it as a version."""
    from goldline.flows import launch

    if sample:
        if ray:
            raise InputError("A sample is built on this machine. Leave out --ray.")
        _try_on_sample(_make_request(recipe, store, assignments, workers), sample, json)
        return
    with progress_bars() as progress:
        outcome = launch.build(_make_request(recipe, store, assignments, workers, ray), retrain_tokenizer, progress)
    _print_outcome(outcome, json)


def train(
    recipe: Recipe,
    dataset: Annotated[
        str | None, Option(metavar="DATASET", help="The version to train on. By default it is the recipe's latest.")
    ] = None,
    store: Store = None,
    assignments: Assignments = None,
    resume_from: ResumeFrom = None,
    processes: Processes = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only estimate GPU memory, and say whether the recipe fits. It needs no GPU.")
    ] = False,
    gpu: Annotated[
        str | None,
        Option(metavar="CARD", help="For --dry-run: a card, such as H100, or its memory, such as 48GB."),
    ] = None,
    gpu_count: Annotated[
        int | None,
        Option(min=1, max=100_000, metavar="N", help="For --dry-run: the number of GPUs on all the machines."),
    ] = None,
    json: Json = False,
) -> None:
    """Train a model on a published dataset, or resume its training."""
    if dataset and store:
        raise InputError("--dataset names its own store. Leave out --store.")
    if dry_run:
        from goldline.cli.dry_run import print_dry_run
        from goldline.config.load import load_recipe

        loaded = load_recipe(recipe, _collect_overrides(assignments, processes=processes))
        print_dry_run(loaded, gpu, gpu_count, dataset, store, json)
        return
    if gpu is not None or gpu_count:
        raise InputError("--gpu and --gpu-count go with --dry-run. To train on several GPUs, use --processes.")

    from goldline.flows import launch

    with progress_bars() as progress:
        outcome = launch.train(
            _make_request(recipe, store, assignments, processes=processes), dataset, resume_from, progress
        )
    _print_outcome(outcome, json)


def _try_on_sample(request: Request, record_count: int, as_json: bool) -> None:
    """Build a sample without Prefect, write its report, and print what each step did."""
    from goldline.cli import summaries
    from goldline.report.pages import write_report
    from goldline.tasks.build import build_without_prefect
    from goldline.tasks.plan import make_plan
    from goldline.tasks.sample import plan_sample

    with progress_bars() as progress:
        plan = make_plan(request.recipe, request.store, ray="off", overrides=request.overrides)
        dataset = build_without_prefect(plan_sample(plan, record_count), progress)
    report = dataset.folder / "report.html"
    write_report(dataset, None, report)
    if as_json:
        details = {"warnings": dataset.warnings, "cleaning": list(map(asdict, dataset.cleaning()))}
        addresses = {"sample": dataset.address, "report": str(report)}
        print_json(summaries.summarize_version(dataset.manifest) | details | addresses)
        return
    paragraphs = [
        summaries.format_dataset(dataset.manifest, heading=f"A sample of {dataset.name}. Nothing was published."),
        summaries.format_cleaning(dataset.cleaning(), with_examples=True),
        summaries.format_table([("Sample:", dataset.address), ("Report:", report)], ""),
    ]
    out.print("\n\n".join(filter(None, paragraphs)))


def _make_request(
    recipe: Path,
    store: str | None,
    assignments: list[str] | None,
    workers: int | None = None,
    ray: str | None = None,
    processes: int | None = None,
) -> Request:
    from goldline.flows.launch import Request

    return Request(recipe, store, _collect_overrides(assignments, workers, ray, processes))


def _collect_overrides(
    assignments: list[str] | None, workers: int | None = None, ray: str | None = None, processes: int | None = None
) -> dict[str, object]:
    """Combine `--set` with `--workers`, `--ray` and `--processes`, which override the recipe's keys too."""
    from goldline.config.overrides import parse_assignments

    overrides = parse_assignments(assignments or [])
    for key, value in {"workers": workers, "ray": ray, "train.processes": processes}.items():
        if value and key in overrides:
            raise InputError(f"--{key.removeprefix('train.')} and --set {key} are both given. Keep one of them.")
        if value:
            overrides[key] = value
    return overrides


def _print_outcome(outcome: Outcome, as_json: bool) -> None:
    from goldline.cli import summaries

    dataset, run, evaluation = outcome.dataset, outcome.run, outcome.evaluation
    if as_json:
        if outcome.up_to_date:
            err.print(f"{dataset.name} is up to date.")
        result = summaries.summarize_version(dataset.manifest) | {"warnings": dataset.warnings}
        if run:
            result |= {"run": str(run), "evaluation": asdict(evaluation) if evaluation else None}
        print_json(result)
        return
    paragraphs = [f"{dataset.name} is up to date."] if outcome.up_to_date else []
    paragraphs += filter(
        None, [summaries.format_dataset(dataset.manifest), summaries.format_cleaning(dataset.cleaning())]
    )
    addresses = [("Dataset:", summaries.format_location(dataset.home.location))]
    if run:
        paragraphs.append(summaries.format_run(run.record))
        addresses.append(("Model:", summaries.format_location(run.location / "model")))
    if evaluation:
        paragraphs.append(summaries.format_evaluation(evaluation))
    out.print("\n\n".join([*paragraphs, summaries.format_table(addresses, "")]))
