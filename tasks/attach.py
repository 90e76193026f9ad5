"""The files besides the sources that a dataset depends on, such as databases, copied into it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from goldline.engine.cache import LocalFile
from goldline.engine.s3_cache import Published
from goldline.errors import InputError
from goldline.files import fsync, sha256_of, temporary_path
from goldline.kinds.protocol import AttachedFiles, Attachment
from goldline.locations.bucket import Bucket
from goldline.progress import Progress
from goldline.schemas.manifest import StoredFile
from goldline.store.layout import FILES
from goldline.store.upload import upload_missing
from goldline.tasks.plan import Plan


@dataclass(frozen=True)
class Copies:
    attached: AttachedFiles
    origins: list[list[object]]
    """What the user's files held when they were copied."""
    originals: list[Path]


def origin_of(attachment: Attachment, plan: Plan) -> list[object]:
    digests = [plan.cache.digest(path, sha256_of) for path in attachment.files]
    return [attachment.role, attachment.label, attachment.settings, *digests]


def attach(plan: Plan, wanted: Sequence[str], progress: Progress) -> Copies:
    """Copy the files that rows name into the dataset. Later stages read the copies, which can't change."""
    attached, origins, originals = {}, [], list[Path]()
    for attachment in plan.kind.attachments(wanted, plan.cache.root, progress):
        origin = origin_of(attachment, plan)
        attached[attachment.role, attachment.label] = _copy(attachment, origin, plan)
        origins.append(origin)
        originals += attachment.files
    return Copies(_handed_over(attached, plan, progress) if plan.cache.shared else attached, origins, originals)


def _handed_over(attached: AttachedFiles, plan: Plan, progress: Progress) -> AttachedFiles:
    home, files = plan.folder.location, listed(attached)
    assert isinstance(home, Bucket)
    upload_missing(plan.folder, files, lambda file, place: place.upload(place.local), progress)
    return {(file.role, file.label): Published(home / file.path, file.sha256) for file in files}


def listed(attached: AttachedFiles) -> list[StoredFile]:
    """As a manifest has them."""
    return [
        StoredFile(role, label, f"{FILES}/{file.path.name}", file.digest, file.path.stat().st_size)
        for (role, label), file in sorted(attached.items())
    ]


def _copy(attachment: Attachment, origin: list[object], plan: Plan) -> LocalFile:
    def place(digest: str) -> Path:
        return plan.folder.location.local / FILES / f"{attachment.role}-{digest[:16]}{attachment.suffix}"

    digest = str(origin[-1])
    if len(attachment.files) == 1 and place(digest).is_file() and plan.cache.digest(place(digest), sha256_of) == digest:
        return LocalFile(place(digest), digest)
    draft = temporary_path(place(digest))
    draft.parent.mkdir(parents=True, exist_ok=True)
    try:
        attachment.copy_to(draft)
        if origin_of(attachment, plan) != origin:
            raise InputError(
                f"{attachment.files[0]}: it changed while it was copied. Stop its writer, and build again."
            )
        digest = sha256_of(draft)
        fsync(draft)
        return LocalFile(draft.replace(place(digest)), digest)
    finally:
        draft.unlink(missing_ok=True)
