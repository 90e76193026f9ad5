"""Tell from checksums alone whether a stored version is the one that a build would give.

Each build leaves a record of its inputs in `STORE/NAME/builds/`. The record is not part of the version, and deleting
it only costs a build.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from goldline.engine.cache import code_fingerprint
from goldline.kinds.registry import kind_code_digest
from goldline.locations.cache_entries import decode_entry, encode_entry, hash_cached_file
from goldline.progress import Progress, WarningRecorder
from goldline.schemas.manifest import fingerprint
from goldline.store.dataset import Dataset
from goldline.store.layout import BUILDS_FOLDER
from goldline.store.upload import unverified_files
from goldline.tasks.context import BuildContext
from goldline.tasks.download import download
from goldline.tasks.filter.attachments import hash_originals
from goldline.tasks.plan import Plan
from goldline.tasks.publish.provenance import public_address
from goldline.tasks.results import FilteredRows, InputFile


@dataclass(frozen=True)
class BuildRecord:
    """What a version was built from."""

    plan: str
    """A hash of the settings, the tokenizer and the code."""
    inputs: str
    """A hash of the source files, and of the warnings about those that were skipped."""
    attachment_names: Sequence[str]
    attachments: str
    """A hash of the user's files that the attachments were copied from."""
    files: str
    """A hash of the version's files as they were stored, which changes if one is damaged or removed."""
    cache: Sequence[str]
    """The cache entries that the build used. `goldline gc` keeps them."""
    is_provisional: bool = False
    """Whether the same inputs may give another version next time, as after a server's timeout."""


def save_build_record(dataset: Dataset, rows: FilteredRows, context: BuildContext) -> None:
    """Record what a version that has just been published was built from."""
    plan = context.plan
    cache_root = plan.cache.root.absolute()
    paths_read = [*(path for file in rows.files for path in file.paths), *rows.attachments.original_paths]
    cached_inputs = {
        "/".join(path.absolute().relative_to(cache_root).parts[:2])
        for path in paths_read
        if path.absolute().is_relative_to(cache_root)
    }
    record = BuildRecord(
        plan=_hash_plan(plan),
        inputs=_hash_inputs(rows.files, context.download_progress.warnings),
        attachment_names=rows.attachments.names,
        attachments=rows.attachments.originals_digest,
        files=_hash_stored_files(dataset, plan),
        cache=sorted(plan.cache.used_keys | cached_inputs),
        is_provisional=context.executor.has_provisional_outputs,
    )
    plan.folder.version_file(BUILDS_FOLDER, dataset.version).write(encode_entry(dataset.version, asdict(record)))


def find_unchanged_version(plan: Plan, progress: Progress) -> Dataset | None:
    """Return the latest version or a held one, if nothing that it depends on has changed and its files are intact.

    The warnings of that version's build are given again, since they still apply.
    """
    if plan.retrain_tokenizer:
        return None
    inputs_hash = None
    recorder = WarningRecorder(progress, show_warnings=False)
    for version in filter(None, [plan.folder.latest_if_any(), *reversed(plan.folder.holds())]):
        stored = plan.folder.version_file(BUILDS_FOLDER, version).read()
        if stored is None or (fields := decode_entry(version, stored.data)) is None:
            continue
        try:
            record = BuildRecord(**fields)
            dataset = Dataset(plan.folder, plan.folder.manifest(version))
            provenance = dataset.provenance()
        except (ValueError, TypeError):  # It is damaged, or from another release. A build replaces it.
            continue
        if record.is_provisional or record.plan != _hash_plan(plan) or provenance is None:
            continue
        inputs_hash = inputs_hash or _hash_inputs(download(plan, recorder).files, recorder.warnings)
        if record.inputs != inputs_hash:
            continue
        if record.attachments != hash_originals(record.attachment_names, plan, recorder):
            continue
        if record.files != _hash_stored_files(dataset, plan):
            return None
        for warning in provenance.warnings:
            progress.warn(warning)
        return dataset
    return None


def _hash_plan(plan: Plan) -> str:
    recipe = plan.recipe
    weights = [source.weight for source in recipe.sources]
    parts: dict[str, object] = {
        "kind": [recipe.kind, kind_code_digest(type(plan.kind)), plan.kind.engines()],
        "settings": plan.settings(),
        # These change no row, but they decide whether the build succeeds, or are recorded in the manifest.
        "other_settings": [recipe.max_invalid, recipe.split.model_dump(), weights],
        "provenance": [(public_address(source), source.license, source.citation) for source in recipe.sources],
        "tokenizer": plan.pretrained.digest if plan.pretrained else None,
        "code": code_fingerprint(),
    }
    return fingerprint(parts)


def _hash_inputs(files: Sequence[InputFile], download_warnings: Sequence[str]) -> str:
    return fingerprint([[file.identity() for file in files], download_warnings])


def _hash_stored_files(dataset: Dataset, plan: Plan) -> str:
    if plan.folder.location.remote:
        return fingerprint([file.path for file in unverified_files(plan.folder, dataset.manifest.files)])
    paths = [dataset.folder / file.path for file in dataset.manifest.files]
    return fingerprint([path.is_file() and hash_cached_file(path) for path in paths])
