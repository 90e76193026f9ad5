"""Write the card of a run's final model in the Hugging Face Hub's format: a `README.md` with YAML metadata.

A card is meant to be published, so it names no folder of the machine that wrote it.
"""

import re
from pathlib import Path

import yaml

from goldline.escaping import escape_markdown, format_markdown_table
from goldline.lineage.history import Lineage
from goldline.schemas.evaluations import AnyEvaluation, SqlEvaluation
from goldline.schemas.evaluations.metrics import list_final_scores
from goldline.schemas.nested import flatten
from goldline.schemas.run import RunRecord
from goldline.store.parents import get_original_commit
from goldline.store.runs import CARD_FILE, MODEL_FOLDER, Run

_HUB_COMMIT = re.compile("[0-9a-f]{40}")
_PATH_SETTINGS = ("model", "base", "sdpo.hint_function")


def write_card(run: Run, record: RunRecord, lineage: Lineage) -> None:
    """Write the card, with every evaluation that the run has stored so far."""
    evaluations = run.evaluations_by_name()
    metadata = yaml.safe_dump(_make_metadata(run, record, evaluations), sort_keys=False)
    title = escape_markdown(f"{record.dataset}: {run.name}")
    sections = [f"---\n{metadata}---", f"# {title}", escape_markdown(_describe_training(record)), "## Lineage"]
    sections.append("The weights were trained on these dataset versions, oldest first:")
    sections.append(format_markdown_table(["dataset", "version"], [(v.name, v.version) for v in lineage.versions]))
    sections += map(escape_markdown, lineage.gaps)
    sections.append(
        "The folder `lineage` has a hash of each train row, by which Goldline keeps those rows out of later scores. "
        "Anyone who has it can test whether a given row was trained on."
    )
    sections.append("## Scores")
    for evaluation in evaluations.values():
        sections += _describe_scores(evaluation)
    if not evaluations:
        sections.append("The model has not been scored. `goldline evaluate` adds its scores here.")
    sections += ["## Settings", format_markdown_table(["train key", "value"], _list_settings(record))]
    (run.location / MODEL_FOLDER / CARD_FILE).write("\n\n".join(sections) + "\n")


def _make_metadata(run: Run, record: RunRecord, evaluations: dict[str, AnyEvaluation]) -> dict[str, object]:
    settings = record.settings
    task = "token-classification" if settings.uses_encoder else "text-generation"
    metadata: dict[str, object] = {"library_name": "transformers", "pipeline_tag": task}
    # The Hub refuses a card whose `base_model` is not the id of one of its models.
    if isinstance(settings.model, str) and not _is_local(settings.model):
        metadata["base_model"] = settings.model
    metadata["tags"] = ["goldline", settings.objective]
    results = [
        {
            "task": {"type": task},
            "dataset": {
                "name": record.dataset,
                "type": record.dataset,
                "config": name,
                "split": evaluation.split,
                "revision": record.dataset_version,
            },
            "metrics": [{"type": score, "value": float(value)} for score, value in scores.items()],
        }
        for name, evaluation in evaluations.items()
        if (scores := list_final_scores(evaluation))
    ]
    if results:
        metadata["model-index"] = [{"name": run.name, "results": results}]
    return metadata


def _is_local(model: str) -> bool:
    return Path(model).is_absolute() or Path(model).expanduser().exists()


def _describe_training(record: RunRecord) -> str:
    settings = record.settings
    origin = "random weights"
    if isinstance(settings.model, str):
        origin = f"the local model {Path(settings.model).name}" if _is_local(settings.model) else settings.model
        if _HUB_COMMIT.fullmatch(commit := get_original_commit(record) or ""):
            origin += f", at commit {commit}"
    sentences = [
        f"Goldline trained this model with {settings.objective} for {record.steps_done:,} steps, on "
        f"{record.tokens:,} tokens of {record.dataset}@{record.dataset_version}."
    ]
    if record.continued_from:
        sentences.append(f"It continues the run {record.continued_from}, which goes back to {origin}.")
    else:
        sentences.append(f"It started from {origin}.")
    if settings.sft_first:
        sentences.append(f"{settings.sft_first.steps:,} steps of sft came first.")
    if record.resumed_from:
        sentences.append(f"It resumed the checkpoint of another run, at {record.resumed_from}.")
    if settings.lora:
        sentences.append("Its LoRA adapters are merged into the weights.")
    return " ".join(sentences)


def _describe_scores(evaluation: AnyEvaluation) -> list[str]:
    heading, *rows = evaluation.format_table()
    if isinstance(evaluation, SqlEvaluation):
        caption = evaluation.describe_scores()
        heading, *rows = zip(heading, *rows, strict=True)
    else:
        caption = evaluation.caption()
    table = [format_markdown_table(heading, rows)] if list_final_scores(evaluation) else []
    return [escape_markdown(f"{caption}."), *table, *map(escape_markdown, evaluation.describe_seen())]


def _list_settings(record: RunRecord) -> list[tuple[str, str]]:
    """List the settings that determined what was learned."""
    settings = flatten(record.settings.identity_fields() | {"context": record.settings.context})
    return [(key, str(value)) for key, value in settings.items() if value is not None and key not in _PATH_SETTINGS]
