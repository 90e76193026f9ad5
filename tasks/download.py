"""download: from the recipe's addresses to files on this machine, each with its checksum."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from goldline.errors import InputError
from goldline.progress import Progress
from goldline.sources.chunks.chunk import Chunk, Document, DocumentBatch, WholeFile
from goldline.sources.fetch.locate import SourceFile, is_remote, locate_source
from goldline.tasks.plan import Plan


@dataclass(frozen=True)
class Input:
    """One file of records, or the documents of one of the recipe's sources."""

    name: str
    """Its `source` in the ledger."""
    content: Chunk
    number: int
    """Which of the recipe's sources it belongs to."""
    pinned: str | None
    columns: Mapping[str, str]
    revision: str | None

    @property
    def paths(self) -> list[Path]:
        return [path for path, _, _ in self.content.spans()]

    def identity(self) -> list[object]:
        return [self.name, self.content.digest, self.number, self.pinned, self.columns, self.revision]


def download(plan: Plan, progress: Progress) -> list[Input]:
    inputs, seen = [], dict[Path, int]()
    for number, source in enumerate(plan.recipe.sources):
        with plan.locations.error_context("sources", number):
            for found in locate_source(
                source, plan.locations.folder, plan.cache.root, progress, plan.kind.reads_documents
            ):
                for file in found.documents or [found]:
                    if (earlier := seen.setdefault(file.path.resolve(), number)) != number:
                        where = plan.locations.line_of("sources", earlier)
                        raise InputError(f"{file.name} is also in the source at {where}. Name each file once.")
                content = _content(found, plan)
                inputs.append(Input(found.name, content, number, source.split, source.columns, found.revision))
    return _told_apart(inputs, plan)


def _content(found: SourceFile, plan: Plan) -> Chunk:
    def measured(path: Path) -> tuple[Path, str, int]:
        return path, plan.cache.digest(path), path.stat().st_size

    if found.documents:
        return DocumentBatch([Document(one.name, *measured(one.path)) for one in found.documents])
    return WholeFile(*measured(found.path))


def _told_apart(inputs: list[Input], plan: Plan) -> list[Input]:
    """Files of one name get as many of the folders above them as it takes."""
    above = [list(_folders_above(one, plan.recipe.sources[one.number].path)) for one in inputs]
    while repeated := {name for name, count in Counter(one.name for one in inputs).items() if count > 1}:
        growing = [n for n, one in enumerate(inputs) if one.name in repeated and above[n]]
        if not growing:
            raise InputError(f"{plan.locations.line_of('sources')}: two files are called {min(repeated)}. Rename one.")
        for n in growing:
            inputs[n] = replace(inputs[n], name=f"{above[n].pop()}/{inputs[n].name}")
    return inputs


def _folders_above(one: Input, address: str) -> Sequence[str]:
    written = PurePosixPath(urlsplit(address).path if is_remote(address) else address)
    parts = [part for part in written.parts if part not in ("/", "..") and not set(part) & set("*?[")]
    return parts[:-1] if parts[-1:] == [one.name] else parts
