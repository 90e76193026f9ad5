"""What a folder or file holds: which kind of data, in which files, for which splits."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from goldline.errors import InputError
from goldline.kinds.guessing import Guess, Sample
from goldline.kinds.registry import get_kind, kind_names
from goldline.progress import Progress
from goldline.schemas.recipe import Address
from goldline.sources.cells import as_text
from goldline.sources.fetch.locate import SourceFile, is_remote, locate_source
from goldline.sources.fetch.selection import format_names
from goldline.sources.readers.records import Records, read_records

SAMPLE_ROWS, ENOUGH_GROUPS, ALIKE_FILES = 1000, 5000, 20
"""After that many files of one folder and extension that look alike, the others are taken to."""
_ROLES = {"train": "train", "test": "test|eval|evaluation|heldout|holdout", "validation": "val|valid|validation|dev"}


@dataclass(frozen=True)
class Found:
    """A file of records; or all the documents."""

    file: SourceFile
    kind: str
    guess: Guess
    columns: frozenset[str]

    @property
    def size(self) -> int:
        return sum(one.path.stat().st_size for one in self.file.documents or [self.file])


@dataclass
class Survey:
    chosen: list[Found]
    remarks: list[str] = field(default_factory=list)
    everything: bool = True
    """No data file was passed over."""


def survey(address: str, kind: str | None, cache: Path, progress: Progress) -> Survey:
    """Of files that differ in kind or settings, the largest lot is chosen."""
    kinds, lots, others = [kind] if kind else kind_names(), defaultdict[str, list[Found]](list), list[str]()
    prose = any(get_kind(name).reads_documents for name in kinds)
    files = locate_source(Address(path=address), Path.cwd(), cache, progress, prose)
    seen = defaultdict[object, list[Found]](list)
    for file in files:
        try:
            alike = seen[file.path.parent, file.path.suffix, role_of(file.name)]
            same = len(alike) >= ALIKE_FILES and len({_lot(one) for one in alike}) == 1
            found = replace(alike[0], file=file) if same else _recognize(file, kinds, _near(address))
        except InputError as error:
            others.append(str(error))
            continue
        alike.append(found)
    # Files of the same columns are read alike, as the largest suggests. Only the folders that they name are their own.
    leaders: dict[frozenset[str], Found] = {}
    for found in sorted(
        (one for alike in seen.values() for one in alike), key=lambda one: (not _trains(one), -one.size)
    ):
        leader = leaders.setdefault(found.columns, found)
        folders = {key: one for key, one in found.guess.settings.items() if isinstance(one, Path)}
        guess = (
            replace(leader.guess, settings={**leader.guess.settings, **folders})
            if leader.kind == found.kind
            else leader.guess
        )
        lots[_lot(leader)].append(replace(found, kind=leader.kind, guess=guess))
    if not lots:
        raise InputError("\n".join(others[:5]))
    chosen, *rest = sorted(
        lots.values(),
        key=lambda lot: (-max(one.guess.fit for one in lot), not any(map(_trains, lot)), -sum(one.size for one in lot)),
    )
    remarks = [*dict.fromkeys(one.guess.remark for one in chosen if one.guess.remark)]
    remarks += [f"Left out {problem}" for problem in others[:5]] + [f"Left out {len(others) - 5} more."] * (
        len(others) > 5
    )
    for lot in rest:
        names = format_names([one.file.name for one in lot])
        remarks.append(f"Left out {names}: another form of data ({lot[0].kind}). `goldline init` takes one file too.")
    return Survey(sorted(chosen, key=lambda one: one.file.name), remarks, everything=not others and not rest)


def _trains(found: Found) -> bool:
    return role_of(found.file.name) in (None, "train")


def _lot(found: Found) -> str:
    return repr([found.kind, {key: one for key, one in found.guess.settings.items() if not isinstance(one, Path)}])


def _near(address: str) -> list[Path]:
    path = Path(address).expanduser().absolute()
    if is_remote(address) or not path.exists():
        return []
    return [path if path.is_dir() else path.parent]


def _recognize(file: SourceFile, kinds: Sequence[str], near: Sequence[Path]) -> Found:
    if file.documents:
        values = {"text": ["A document."]}
    else:
        records = next(read_records(file.path, file.name))
        step = max(len(records.problems) // SAMPLE_ROWS, 1)
        values = {
            name: [one for one in texts[::step] if one and one.strip()] for name, texts in _columns(records).items()
        }
        if not values:
            raise InputError(f"{file.name}: it has no named columns ({records.problems[0]}).")
    try:
        guesses = [(name, guess) for name in kinds if (guess := get_kind(name).guess(Sample(values, near)))]
    except InputError as error:
        raise InputError(f"{file.name}: {error}") from None
    if not guesses:
        unfit = "fit no kind of data" if len(kinds) > 1 else f"are not those of {kinds[0]}"
        raise InputError(f"{file.name}: its columns ({format_names(list(values), 5)}) {unfit}.")
    name, guess = max(guesses, key=lambda pair: pair[1].fit)
    for column in Sample(values, near).matching(r"(train|test|dev|val|valid|validation)$")[:1]:
        remark = f"The column {column} does not pin rows. To keep its splits, save each as a file of its own."
        guess = replace(guess, remark=f"{guess.remark} {remark}".strip())
    return Found(file, name, guess, frozenset(column.strip().casefold() for column in values))


def _columns(records: Records) -> dict[str, list[str | None]]:
    return {name: as_text(records.table[name]).to_pylist() for name in records.table.column_names}


def role_of(name: str) -> str | None:
    """The split that a file's name, or else a folder's above it, speaks of."""
    for part in reversed(name.split("/")):
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", part).lower())
        for role, names in _ROLES.items():
            if any(re.fullmatch(f"({names})(s|ing)?(set|data)?", word) for word in words):
                return role
    return None


def count_groups(files: Sequence[Found]) -> int:
    """Roughly, and no further than matters."""
    groups: set[object] = set()
    for group in (group for found in files for group in _groups(found)):
        groups.add(group)
        if len(groups) >= ENOUGH_GROUPS:
            break
    return len(groups)


def _groups(found: Found) -> Iterator[object]:
    if found.file.documents:
        yield from (one.name for one in found.file.documents)
        return
    for records in read_records(found.file.path, found.file.name):
        columns = _columns(records)
        for values in zip(*columns.values(), strict=True):
            record = dict(zip(columns, values, strict=True))
            yield (found.guess.group and found.guess.group(record)) or hash(values)
