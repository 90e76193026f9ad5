"""publish: the files, then the manifest. A version is whole or absent; `release` then makes it the latest."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa

from goldline.engine.cache import CachedFile, LocalCache, LocalFile, Outputs
from goldline.engine.s3_cache import RemoteFile
from goldline.engine.shards import read_table, summary_of
from goldline.errors import InputError
from goldline.files import fsync, sha256_of, temporary_path
from goldline.kinds.protocol import AttachedFiles
from goldline.locations.bucket import Bucket
from goldline.locations.protocol import Location
from goldline.progress import Progress
from goldline.schemas.manifest import DROPPED, FATES, SPLITS, Manifest, SourceSummary, StoredFile, TokenizerSummary
from goldline.store.dataset import Dataset
from goldline.store.layout import FILES, VERSIONS
from goldline.store.upload import upload_missing
from goldline.tasks.attach import listed
from goldline.tasks.pack import Packed, write_parquet
from goldline.tasks.plan import Plan
from goldline.tasks.validate import Validated
from goldline.tokenizing.vocabulary import Vocabulary


@dataclass(frozen=True)
class Made:
    """What the stages have made."""

    sources: Sequence[Validated]
    packs: Sequence[Outputs]
    findings: CachedFile
    attached: AttachedFiles
    vocabulary: Vocabulary
    tokenizer: TokenizerSummary


@dataclass
class _Files:
    folder: Path
    cache: LocalCache
    written: list[StoredFile] = field(default_factory=list)
    shelved: dict[str, RemoteFile] = field(default_factory=dict)
    """By their paths in the dataset: those that workers left in the bucket, and that never come here."""

    def add(self, role: str, label: str, suffix: str, write: Callable[[Path], object]) -> None:
        draft = temporary_path(self.folder / role)
        try:
            write(draft)
            fsync(draft)
            digest = sha256_of(draft)
            path = draft.replace(self._place(role, label, digest, suffix))
            self._note(role, label, path, digest, path.stat().st_size)
        finally:
            draft.unlink(missing_ok=True)

    def link(self, role: str, label: str, suffix: str, file: CachedFile, sha256: str, size: int) -> None:
        """Give finished work a second name, which takes no more room."""
        path = self._place(role, label, sha256, suffix)
        if isinstance(file, RemoteFile):
            self.shelved[f"{FILES}/{path.name}"] = file
        elif not path.is_file() or self.cache.digest(path) != file.digest:
            draft = temporary_path(path)
            try:
                try:
                    draft.hardlink_to(file.path)
                except OSError:  # Not every file system has links.
                    fsync(Path(shutil.copyfile(file.path, draft)))
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
            self.cache.vouch(LocalFile(path, file.digest))
        self._note(role, label, path, sha256, size)

    def upload(self, file: StoredFile, place: Location) -> None:
        if (shelved := self.shelved.get(file.path)) and isinstance(place, Bucket):
            shelved.copy_to(place)
        else:
            place.upload(place.local)

    def _note(self, role: str, label: str, path: Path, sha256: str, size: int) -> None:
        self.written.append(StoredFile(role, label, f"{FILES}/{path.name}", sha256, size))

    def _place(self, role: str, label: str, sha256: str, suffix: str) -> Path:
        return self.folder / ("-".join([role, *([label] if label in FATES else []), sha256[:16]]) + suffix)


def publish(made: Made, plan: Plan, renew: Callable[[], None], progress: Progress) -> Dataset:
    packs = [Packed(**summary_of(files)) for files in made.packs]
    fates, tokens = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
    for pack in packs:
        for source in pack.fates:
            fates[source].update(pack.fates[source])
            tokens[source].update(pack.tokens[source])
    rows, reasons = sum(fates.values(), Counter[str]()), sum((Counter(pack.reasons) for pack in packs), Counter[str]())
    read = {source.input.name: source.records for source in made.sources}
    if {name: counts.total() for name, counts in fates.items()} != read or reasons.total() != rows[DROPPED]:
        raise RuntimeError(f"The ledger does not add up: read {read}, but wrote {dict(rows)}. Nothing was published.")

    _check_weights(made.sources, tokens, plan)

    def summary(source: Validated) -> SourceSummary:
        one, weight = source.input, plan.recipe.sources[source.input.number].weight
        own = {split: tokens[one.name][split] for split in SPLITS}
        return SourceSummary(one.name, source.records, one.pinned, one.revision, one.number, weight, own)

    files = _place_files(made, packs, plan)
    manifest = Manifest(
        name=plan.recipe.name,
        kind=plan.recipe.kind,
        settings=plan.settings(),
        engines=plan.kind.engines() | {"pyarrow": pa.__version__},
        sources=list(map(summary, made.sources)),
        rows={"read": rows.total()} | {fate: rows[fate] for fate in FATES},
        reasons=dict(reasons),
        notes=dict(sum((Counter(pack.notes) for pack in packs), Counter[str]())),
        tokens={split: sum(counts[split] for counts in tokens.values()) for split in SPLITS},
        tokenizer=made.tokenizer,
        files=files.written,
        layout=plan.kind.layout,
    )
    if plan.folder.location.remote:
        upload_missing(plan.folder, manifest.files, files.upload, progress)
        # Had the claim lapsed while the bucket was away, `gc` might have removed some since.
        renew()
        upload_missing(plan.folder, manifest.files, files.upload, progress)
    plan.folder.version_file(VERSIONS, manifest.version).write(manifest.to_json())
    return Dataset(plan.folder, plan.folder.manifest(manifest.version))


def _check_weights(sources: Sequence[Validated], tokens: Mapping[str, Counter[str]], plan: Plan) -> None:
    for number, source in enumerate(plan.recipe.sources):
        if source.weight and not any(tokens[one.input.name]["train"] for one in sources if one.input.number == number):
            raise InputError(
                f"{plan.locations.line_of('sources', number, 'weight')}: this source has a weight, and none of its rows is "
                "kept in train. Remove the weight, or the source."
            )


def _place_files(made: Made, packs: Sequence[Packed], plan: Plan) -> _Files:
    files = _Files(plan.folder.location.local / FILES, plan.cache)
    files.folder.mkdir(parents=True, exist_ok=True)
    for pack, results in zip(packs, made.packs, strict=True):
        for role, label, name, sha256, size in pack.files:
            files.link(role, label, Path(name).suffix, results[name], sha256, size)
    files.add("findings", "findings", ".parquet", partial(write_parquet, read_table(made.findings.path)))
    for name, text in sorted(made.vocabulary.files.items()):
        files.add("tokenizer", name, Path(name).suffix, partial(Path.write_bytes, data=text.encode()))
    files.written += listed(made.attached)
    fsync(files.folder)
    return files
