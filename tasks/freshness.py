"""Whether a stored version is what a build would give, answered from checksums alone."""

import json
from collections.abc import Sequence
from functools import cache

from goldline.engine.cache import code_fingerprint
from goldline.kinds.registry import kind_code_digest
from goldline.progress import Progress
from goldline.schemas.manifest import fingerprint
from goldline.sources.fetch.locate import is_remote, locate
from goldline.store.dataset import Dataset
from goldline.store.layout import BUILDS
from goldline.store.upload import unverified_files
from goldline.tasks.attach import Copies, origin_of
from goldline.tasks.download import Input, download
from goldline.tasks.plan import Plan


def remember(dataset: Dataset, inputs: Sequence[Input], wanted: Sequence[str], copies: Copies, plan: Plan) -> None:
    """Note what a version was built from. The note is no part of the version, and may be deleted."""
    note = {
        "plan": _digest(plan),
        "inputs": _digest_of(inputs),
        "wanted": wanted,
        "origins": fingerprint(copies.origins),
    }
    read = [*(path for one in inputs for path in one.paths), *copies.originals]
    cached = (path.relative_to(plan.cache.root).parts for path in read if path.is_relative_to(plan.cache.root))
    note["cache"] = sorted(plan.cache.used | {"/".join(parts[:2]) for parts in cached})
    note["files"] = _files_digest(dataset, plan)
    plan.folder.version_file(BUILDS, dataset.version).write(json.dumps(note))


def current(plan: Plan, progress: Progress) -> Dataset | None:
    """The latest version or a held one, if nothing that it depends on has changed and all its files are whole."""
    inputs = cache(lambda: _digest_of(download(plan, progress)))
    latest = plan.folder.latest_if_any()
    for version in [] if plan.retrain_tokenizer else filter(None, [latest, *reversed(plan.folder.holds())]):
        try:
            stored = plan.folder.version_file(BUILDS, version).read()
            note = stored and json.loads(stored.data)
            dataset = Dataset(plan.folder, plan.folder.manifest(version))
        except ValueError:  # A build mends what is damaged.
            continue
        if not note or note["plan"] != _digest(plan) or note["inputs"] != inputs():
            continue
        attachments = plan.kind.attachments(note["wanted"], plan.cache.root, progress)
        if note["origins"] == fingerprint([origin_of(attachment, plan) for attachment in attachments]):
            return dataset if note["files"] == _files_digest(dataset, plan) else None
    return None


def check_paths(plan: Plan) -> int:
    """Fail now on a local file that is missing. Downloads wait for the flow, which shows and retries them.

    Returns the size of the local sources.
    """
    size = 0
    for number, source in enumerate(plan.recipe.sources):
        if not is_remote(source.path):
            with plan.locations.error_context("sources", number):
                found = locate(source.path, plan.locations.folder, plan.cache.root, prose=plan.kind.reads_documents)
            size += sum(
                one.path.stat().st_size for file in found for one in file.documents or [file] if one.path.exists()
            )
    plan.kind.check_paths(plan.cache.root)
    return size


def _files_digest(dataset: Dataset, plan: Plan) -> str:
    if plan.folder.location.remote:
        return fingerprint([file.path for file in unverified_files(plan.folder, dataset.manifest.files)])
    paths = [dataset.folder / file.path for file in dataset.manifest.files]
    return fingerprint([path.is_file() and plan.cache.digest(path) for path in paths])


def _digest(plan: Plan) -> str:
    tokenizer = plan.pretrained.digest if plan.pretrained else None
    asked = [plan.recipe.max_invalid, plan.recipe.split.model_dump(), [one.weight for one in plan.recipe.sources]]
    return fingerprint(
        [
            plan.recipe.kind,
            kind_code_digest(type(plan.kind)),
            plan.settings(),
            asked,
            plan.kind.engines(),
            tokenizer,
            code_fingerprint(),
        ]
    )


def _digest_of(inputs: Sequence[Input]) -> str:
    return fingerprint([one.identity() for one in inputs])
