"""Copy attachments into the dataset. These are the files besides the sources that it depends on, such as databases.

The stages read the copies, which can't change during the build, and the published dataset needs no other files.
"""

from collections.abc import Sequence
from pathlib import Path

from goldline.engine.cache import LocalFile
from goldline.engine.s3_cache import RemoteAttachment, S3Cache
from goldline.engine.shards import Shard
from goldline.errors import InputError
from goldline.files import fsync, sha256_of, temporary_path
from goldline.kinds.protocol import AttachedFiles, Attachment
from goldline.locations.bucket import Bucket
from goldline.progress import Progress, WarningRecorder
from goldline.schemas.manifest import StoredFile, fingerprint
from goldline.store.layout import FILES_FOLDER
from goldline.store.upload import upload_missing
from goldline.tasks.decontaminate import attach_benchmarks
from goldline.tasks.plan import Plan
from goldline.tasks.results import Attachments


def copy_attachments(shards: Sequence[Shard], plan: Plan, progress: Progress) -> Attachments:
    """Copy the attachments that the rows and the kind's settings refer to."""
    names = sorted({name for shard in shards for name in shard.attachment_names})
    copies, identities = {}, []
    original_paths: list[Path] = []
    recorder = WarningRecorder(progress)
    for attachment in _find_attachments(names, plan, recorder):
        checksums = _checksums(attachment, plan)
        copies[attachment.role, attachment.label] = _copy(attachment, checksums, plan)
        identities.append(_identity(attachment, checksums))
        original_paths += attachment.files
    files = _upload_for_workers(copies, plan, progress) if isinstance(plan.cache, S3Cache) else copies
    return Attachments(files, names, original_paths, fingerprint([identities, recorder.warnings]))


def hash_originals(names: Sequence[str], plan: Plan, progress: Progress) -> str:
    """Return the `originals_digest` that `copy_attachments` would give now, without copying anything.

    It covers the warnings too, so that a new file which is skipped in a benchmark's folder leads to a build.
    """
    recorder = WarningRecorder(progress)
    try:
        attachments = _find_attachments(names, plan, recorder)
    finally:
        plan.kind.release()
    identities = [_identity(attachment, _checksums(attachment, plan)) for attachment in attachments]
    return fingerprint([identities, recorder.warnings])


def manifest_entries(attached: AttachedFiles) -> list[StoredFile]:
    """Describe the copies as a manifest lists them."""
    return [
        StoredFile(role, label, f"{FILES_FOLDER}/{file.path.name}", file.digest, file.path.stat().st_size)
        for (role, label), file in sorted(attached.items())
    ]


def _find_attachments(names: Sequence[str], plan: Plan, progress: Progress) -> list[Attachment]:
    return [*plan.kind.attachments(names, plan.cache.root, progress), *attach_benchmarks(plan, progress)]


def _checksums(attachment: Attachment, plan: Plan) -> list[str]:
    return [plan.cache.digest(path, sha256_of) for path in attachment.files]


def _identity(attachment: Attachment, checksums: Sequence[str]) -> list[object]:
    return [attachment.role, attachment.label, attachment.settings, *checksums]


def _copy(attachment: Attachment, checksums: Sequence[str], plan: Plan) -> LocalFile:
    """Copy one attachment to a file that is named by its checksum, unless an intact copy is there already."""

    def path_for(checksum: str) -> Path:
        return plan.folder.location.local / FILES_FOLDER / f"{attachment.role}-{checksum[:16]}{attachment.suffix}"

    expected = path_for(checksums[-1] if checksums else "")
    if len(checksums) == 1 and expected.is_file() and plan.cache.sha256_of_copy(expected) == checksums[0]:
        return LocalFile(expected, checksums[0])
    temporary = temporary_path(expected)
    temporary.parent.mkdir(parents=True, exist_ok=True)
    try:
        attachment.copy_to(temporary)
        if _checksums(attachment, plan) != checksums:
            raise InputError(
                f"{attachment.files[0]}: it changed while it was copied. Stop its writer, and build again."
            )
        checksum = sha256_of(temporary)
        fsync(temporary)
        return LocalFile(temporary.replace(path_for(checksum)), checksum)
    finally:
        temporary.unlink(missing_ok=True)


def _upload_for_workers(attached: AttachedFiles, plan: Plan, progress: Progress) -> AttachedFiles:
    """Upload the copies to the bucket now, because workers on other machines read them from there."""
    bucket, entries = plan.folder.location, manifest_entries(attached)
    assert isinstance(bucket, Bucket)
    upload_missing(plan.folder, entries, lambda file, target: target.upload(target.local), progress)
    return {(file.role, file.label): RemoteAttachment(bucket / file.path, file.sha256) for file in entries}
