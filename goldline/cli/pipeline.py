"""run, build and train: the commands that are flow runs."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

from goldline.cli.options import Json, Ray, Recipe, ResumeFrom, RetrainTokenizer, Store, Workers
from goldline.cli.terminal import bars, err, out, print_json
from goldline.errors import InputError

if TYPE_CHECKING:
    from goldline.flows.job import Outcome


def run(
    recipe: Recipe,
    store: Store = None,
    workers: Workers = None,
    ray: Ray = None,
    retrain_tokenizer: RetrainTokenizer = False,
    resume_from: ResumeFrom = None,
    json: Json = False,
) -> None:
    """Build the dataset, then train and evaluate: the main job."""
    from goldline.flows import job

    with bars() as progress:
        wanted = job.to_run(recipe, store, workers, ray, retrain_tokenizer, resume_from)
        outcome = job.perform(wanted, progress)
    if wanted.train is None:
        err.print(f"{recipe} has no `train` section, so no model is trained.")
    _show(outcome, json)


def build(
    recipe: Recipe,
    store: Store = None,
    workers: Workers = None,
    ray: Ray = None,
    retrain_tokenizer: RetrainTokenizer = False,
    json: Json = False,
) -> None:
    """Build a dataset and publish it."""
    from goldline.flows import job

    with bars() as progress:
        outcome = job.perform(job.to_build(recipe, store, workers, ray, retrain_tokenizer), progress)
    _show(outcome, json)


def train(
    recipe: Recipe,
    dataset: Annotated[str | None, Option(metavar="DATASET", help="By default the recipe's latest version.")] = None,
    store: Store = None,
    resume_from: ResumeFrom = None,
    json: Json = False,
) -> None:
    """Train, or resume, on a published dataset."""
    from goldline.flows import job

    if dataset and store:
        raise InputError("--dataset names its own store. Leave out --store.")
    with bars() as progress:
        outcome = job.perform(job.to_train(recipe, dataset, store, resume_from), progress)
    _show(outcome, json)


def _show(outcome: Outcome, json: bool) -> None:
    from goldline.cli import summaries

    dataset, trained, evaluation = outcome.dataset, outcome.run, outcome.evaluation
    if json:
        if outcome.up_to_date:
            err.print(f"{dataset.name} is up to date.")
        more = {"run": str(trained), "evaluation": evaluation and asdict(evaluation)} if trained else {}
        print_json(summaries.build_json(dataset.manifest) | more)
        return
    parts = [f"{dataset.name} is up to date."] if outcome.up_to_date else []
    parts.append(summaries.dataset_text(dataset.manifest))
    places = [("Dataset:", summaries.nearby(dataset.home.location))]
    if trained:
        parts.append(summaries.run_text(trained.record))
        places.append(("Model:", summaries.nearby(trained.location / "model")))
    if evaluation:
        parts.append(summaries.evaluation_text(evaluation))
    out.print("\n\n".join([*parts, summaries.aligned(places, "")]))
