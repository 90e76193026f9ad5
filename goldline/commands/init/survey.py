"""Work out what a file or folder holds: which kind of data, in which files, and for which splits."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from goldline.arrays import strings
from goldline.engine.marks import count_values
from goldline.errors import InputError
from goldline.kinds.guessing import Fit, Guess, Sample
from goldline.kinds.registry import KINDS, get_kind, kind_names, resolve_alias
from goldline.progress import Progress, WarningRecorder
from goldline.schemas.recipe import Address
from goldline.sources.cells import as_text
from goldline.sources.fetch.locate import SourceFile, is_remote, list_source
from goldline.sources.fetch.selection import format_names, get_format_suffix, guess_split, is_boilerplate, is_database
from goldline.sources.readers.entries import SeveralTablesError
from goldline.sources.readers.options import DEFAULT_OPTIONS, ReadOptions, Warn, ignore_warning
from goldline.sources.readers.records import Records, read_records
from goldline.tasks.validate.split_column import count_split_names, names_splits, read_split_values

SAMPLE_ROWS = 1000
"""About how many records of a file are used to guess its kind."""
MAX_COUNTED_GROUPS = 5000
"""Counting stops at this many groups, because more would not change the size of the held-out splits."""
MAX_SIMILAR_FILES = 20
"""Once this many files with the same folder, extension and split have the same layout, the rest are not opened."""
MAX_SPLIT_VALUES = 20
"""A column with more distinct values than this is not taken to name splits."""
_MAX_LISTED_PROBLEMS = 5


@dataclass(frozen=True)
class SplitColumnValues:
    """A file's column that names splits, and its distinct values in lower case."""

    name: str
    values: frozenset[str]


@dataclass(frozen=True)
class SurveyedFile:
    """A file of records and how it should be read. All plain-text documents together count as one such file."""

    file: SourceFile
    kind: str
    guess: Guess
    columns: frozenset[str]
    split_column: SplitColumnValues | None

    @property
    def size(self) -> int:
        """The size in bytes."""
        return sum(file.path.stat().st_size for file in self.file.documents or [self.file])

    @property
    def is_training_data(self) -> bool:
        """Whether nothing in the file's path says that it is held out."""
        return guess_split(self.file.name) in (None, "train")

    @property
    def layout(self) -> str:
        """A key that is equal for files that one recipe can read: their kind, and its settings other than paths."""
        settings = {key: value for key, value in self.guess.settings.items() if not isinstance(value, Path)}
        return repr([self.kind, settings])


@dataclass(frozen=True)
class Survey:
    """The files that a recipe should use."""

    files: list[SurveyedFile]
    warnings: list[str]
    is_complete: bool
    """Whether `files` has every data file that was found."""


def survey_files(
    address: str,
    kind: str | None,
    cache: Path,
    progress: Progress,
    options: ReadOptions = DEFAULT_OPTIONS,
    settings: Mapping[str, object] | None = None,
) -> Survey:
    """Find the data files at an address and guess how to read them, as `kind` if that is given.

    `settings` are keys of the kind's section that the user has chosen.
    If the files have several layouts, only one is chosen, and the others are named in warnings.
    """
    kinds = [resolve_alias(kind)] if kind else kind_names()
    with_documents = any(get_kind(name).reads_documents for name in kinds)
    source = Address.model_validate({"path": address, **options.recipe_keys()})
    listing = list_source(source, Path.cwd(), cache, progress, with_documents)
    recorder = WarningRecorder(progress, show_warnings=False)
    surroundings = Sample({}, _nearby_folders(address), settings or {})
    recognized, problems = _recognize_files(listing.files, kinds, surroundings, recorder.warn)
    suggestions = [suggestion for file in recognized for suggestion in file.guess.suggestions]
    used_paths = {path.resolve() for suggestion in suggestions for path in suggestion.files}
    data_files = [file for file in listing.files if file.path.resolve() not in used_paths]
    if has_other_uses := len(data_files) < len(listing.files):
        recorder = WarningRecorder(progress, show_warnings=False)
        recognized, problems = _recognize_files(data_files, kinds, surroundings, recorder.warn)
    if not recognized:
        raise InputError("\n".join(problems[:_MAX_LISTED_PROBLEMS]))
    chosen, *others = sorted(_group_by_layout(recognized), key=_rank_layout, reverse=True)

    warnings = list(dict.fromkeys(file.guess.remark for file in chosen if file.guess.remark))
    warnings += dict.fromkeys(suggestion.remark for file in chosen for suggestion in file.guess.suggestions)
    warnings += recorder.warnings[:_MAX_LISTED_PROBLEMS]
    unused = [file.name for file in listing.skipped if file.path.resolve() not in used_paths]
    if skipped := [name for name in unused if not is_boilerplate(name) and not is_database(name)]:
        warnings.append(f"Left out {format_names(skipped)}. To use such a file, run `goldline init` on it.")
    warnings += [f"Left out {problem}" for problem in problems[:_MAX_LISTED_PROBLEMS]]
    if len(problems) > _MAX_LISTED_PROBLEMS:
        warnings.append(f"Left out {len(problems) - _MAX_LISTED_PROBLEMS} more files.")
    for group in others:
        names = format_names([surveyed.file.name for surveyed in group])
        warnings.append(
            f"Left out {names}: this {group[0].kind} data doesn't match the other files. "
            "To use it, run `goldline init` on it separately."
        )
    chosen.sort(key=lambda surveyed: surveyed.file.name)
    return Survey(chosen, warnings, is_complete=not (problems or others or has_other_uses))


def _nearby_folders(address: str) -> list[Path]:
    """Return the folders in which to look for files that the records refer to, such as SQLite databases."""
    path = Path(address).expanduser().absolute()
    if is_remote(address) or not path.exists():
        return []
    return [path if path.is_dir() else path.parent]


def _recognize_files(
    files: Sequence[SourceFile], kinds: Sequence[str], surroundings: Sample, warn: Warn
) -> tuple[list[SurveyedFile], list[str]]:
    """Return the files that fit one of `kinds`, and an error message for each of the others.

    `surroundings` is what every file's sample has besides its values.
    A file with several tables, such as a workbook with a sheet for each split, counts as one file for each.
    """
    similar_files = defaultdict[tuple[Path, str, str | None], list[SurveyedFile]](list)
    problems = []
    pending = deque(files)
    while pending:
        file = pending.popleft()
        similar = similar_files[file.path.parent, file.path.suffix, guess_split(file.name)]
        is_settled = len(similar) >= MAX_SIMILAR_FILES and len({surveyed.layout for surveyed in similar}) == 1
        if is_settled and not similar[0].split_column:
            similar.append(replace(similar[0], file=file))
            continue
        try:
            similar.append(_recognize_file(file, kinds, surroundings, warn))
        except SeveralTablesError as error:
            for choice in error.choices:
                changes: dict[str, Any] = {error.option: choice, "suffix": get_format_suffix(file.name)}
                pending.append(replace(file, name=f"{file.name}/{choice}", options=replace(file.options, **changes)))
        except InputError as error:
            problems.append(str(error))
    return [surveyed for similar in similar_files.values() for surveyed in similar], problems


def _recognize_file(file: SourceFile, kinds: Sequence[str], surroundings: Sample, warn: Warn) -> SurveyedFile:
    """Show a sample of the file to each kind, and choose the kind that fits best. Raise if none does."""
    values = _sample_values(file, warn)
    split_column = _find_split_column(file, values)
    if split_column:  # A kind could take it for a column of labels.
        del values[split_column.name]
    sample = replace(surroundings, values=values)
    try:
        guesses = {kind: guess for kind in kinds if (guess := get_kind(kind).guess(sample))}
    except InputError as error:
        raise InputError(f"{file.name}: {error}") from None
    if not guesses:
        expected = "any kind of data" if len(kinds) > 1 else f"the kind {kinds[0]}"
        raise InputError(f"{file.name}: its columns ({format_names(list(values), 5)}) don't match {expected}.")
    best_kind = max(guesses, key=lambda kind: guesses[kind].fit)
    if best_kind == "traces":
        # Chats have so many forms that a kind from another package which has these very columns is the closer fit.
        best_kind = next((kind for kind in guesses if kind not in KINDS and guesses[kind].fit >= Fit.STRONG), best_kind)
    guess = guesses[best_kind]
    columns = frozenset(column.strip().casefold() for column in values)
    return SurveyedFile(file, best_kind, guess, columns, split_column)


def _sample_values(file: SourceFile, warn: Warn) -> dict[str, list[str]]:
    """Return some non-blank values of each column, spread evenly over the file's first batch of records."""
    if file.documents:
        return {"text": ["A document."]}
    records = next(read_records(file.path, file.name, file.options, warn))
    step = max(len(records.problems) // SAMPLE_ROWS, 1)
    values = {
        column: [text for text in texts[::step] if text and text.strip()]
        for column, texts in _columns_as_text(records).items()
    }
    if not values:
        raise InputError(f"{file.name}: no record can be read: {records.problems[0].as_py() or 'it has no columns'}.")
    if problems := records.problems.drop_null().to_pylist():
        warn(
            f"{file.name}: {len(problems):,} of the first {len(records.problems):,} records are invalid: {problems[0]}."
        )
    return values


def _find_split_column(file: SourceFile, values: Mapping[str, Sequence[str]]) -> SplitColumnValues | None:
    """Return the column that says which split each record belongs to, if the sampled `values` show one."""
    candidates = count_split_names({name: strings(list(texts)) for name, texts in values.items()})
    candidates.pop("label", None)  # Tickets, say, can be labelled "dev" and "test".
    for name in sorted(candidates, key=lambda name: "split" not in name.lower()):
        # Files are often sorted by split, so all records are read to find the values.
        batches = read_records(file.path, file.name, file.options, ignore_warning)
        found = frozenset(value for records in batches for value in count_values(read_split_values(records, name)))
        if names_splits(name, found) and len(found) <= MAX_SPLIT_VALUES:
            return SplitColumnValues(name, found - {""})
    return None


def _columns_as_text(records: Records) -> dict[str, list[str | None]]:
    return {name: as_text(records.table[name]).to_pylist() for name in records.table.column_names}


def _group_by_layout(files: Sequence[SurveyedFile]) -> list[list[SurveyedFile]]:
    """Group the files that one recipe can read together.

    Files with the same columns all take the guess for the largest training file among them, which had the best sample.
    Only paths in the settings, such as the folder of databases, remain each file's own.
    """
    reference_by_columns: dict[frozenset[str], SurveyedFile] = {}
    groups = defaultdict[str, list[SurveyedFile]](list)
    for file in sorted(files, key=lambda file: (not file.is_training_data, -file.size)):
        reference = reference_by_columns.setdefault(file.columns, file)
        guess = reference.guess
        if file.kind == reference.kind:
            paths = {key: value for key, value in file.guess.settings.items() if isinstance(value, Path)}
            guess = replace(guess, settings={**guess.settings, **paths}, suggestions=file.guess.suggestions)
        groups[reference.layout].append(replace(file, kind=reference.kind, guess=guess))
    return list(groups.values())


def _rank_layout(files: Sequence[SurveyedFile]) -> tuple[int, bool, int]:
    """Rank a group of files by how well it fits its kind, then by whether it has training data, and then by size."""
    best_fit = max(file.guess.fit for file in files)
    return best_fit, any(file.is_training_data for file in files), sum(file.size for file in files)


def count_groups(files: Sequence[SurveyedFile]) -> int:
    """Estimate the number of groups, up to `MAX_COUNTED_GROUPS`. A group is a set of rows that must share a split."""
    groups: set[object] = set()
    for file in files:
        for key in _group_keys(file):
            groups.add(key)
            if len(groups) >= MAX_COUNTED_GROUPS:
                return len(groups)
    return len(groups)


def _group_keys(surveyed: SurveyedFile) -> Iterator[object]:
    """Yield each record's group. Without a better key, only identical records are in the same group."""
    if surveyed.file.documents:
        yield from (document.name for document in surveyed.file.documents)
        return
    group_of = surveyed.guess.group
    for records in read_records(surveyed.file.path, surveyed.file.name, surveyed.file.options, ignore_warning):
        columns = _columns_as_text(records)
        for values in zip(*columns.values(), strict=True):
            key = group_of(dict(zip(columns, values, strict=True))) if group_of else None
            yield key or hash(values)
