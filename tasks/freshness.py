"""Whether the latest version is what a build would give, answered from checksums alone."""

import json
from collections.abc import Sequence

from goldline.errors import InputError
from goldline.progress import Progress
from goldline.schemas.manifest import fingerprint
from goldline.sources.locate import is_remote, locate
from goldline.store.dataset import Dataset
from goldline.store.files import write_text
from goldline.tasks.download import Input, download, origin_of
from goldline.tasks.plan import Plan
from goldline.tasks.workspace import makers


def remember(dataset: Dataset, inputs: Sequence[Input], wanted: Sequence[str], origins: object, plan: Plan) -> None:
    """Note what a version was built from. The note is no part of the version, and may be deleted."""
    note = {"plan": _digest(plan), "inputs": _digest_of(inputs), "wanted": wanted, "origins": fingerprint(origins)}
    note["files"] = _files_digest(dataset, plan)
    write_text(plan.folder.builds / f"{dataset.version}.json", json.dumps(note))


def current(plan: Plan, progress: Progress) -> Dataset | None:
    """The latest version, if nothing that it depends on has changed and all its files are whole."""
    try:
        dataset = Dataset.open(plan.folder.path)
        note = json.loads((plan.folder.builds / f"{dataset.version}.json").read_bytes())
    except (InputError, OSError, ValueError):
        note = None
    if not note or note["plan"] != _digest(plan) or plan.retrain_tokenizer:
        return None
    if note["inputs"] != _digest_of(download(plan, progress)):
        return None
    attachments = plan.kind.attachments(note["wanted"], plan.workspace.root, progress)
    if note["origins"] != fingerprint([origin_of(attachment, plan) for attachment in attachments]):
        return None
    return dataset if note["files"] == _files_digest(dataset, plan) else None


def check_paths(plan: Plan) -> int:
    """Fail now on a local file that is missing. Downloads wait for the flow, which shows and retries them.

    Returns the size of the local sources.
    """
    size = 0
    for number, source in enumerate(plan.recipe.sources):
        if not is_remote(source.path):
            with plan.places.blaming("sources", number):
                found = locate(source.path, plan.places.folder, plan.workspace.root, prose=plan.kind.prose)
            size += sum(
                one.path.stat().st_size for file in found for one in file.documents or [file] if one.path.exists()
            )
    plan.kind.check_paths(plan.workspace.root)
    return size


def _files_digest(dataset: Dataset, plan: Plan) -> str:
    paths = [dataset.folder / file.path for file in dataset.manifest.files]
    return fingerprint([path.is_file() and plan.workspace.digest(path) for path in paths])


def _digest(plan: Plan) -> str:
    tokenizer = plan.pretrained.digest if plan.pretrained else None
    asked = [plan.recipe.max_invalid, plan.recipe.split.model_dump(), [one.weight for one in plan.recipe.sources]]
    return fingerprint([plan.recipe.kind, plan.settings(), asked, plan.kind.engines(), tokenizer, makers()])


def _digest_of(inputs: Sequence[Input]) -> str:
    return fingerprint([one.identity() for one in inputs])
