"""Draft a recipe for the files that a survey found: its sources, its kind's settings and its splits.

A source is *pinned* when its `split` key sends all of its rows to that split, or when its `split_column` sends each
row to its own. Other rows are split by hash.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from goldline.commands.init.cleaning import suggest_cleaning
from goldline.commands.init.draft import Draft, to_dataset_name
from goldline.commands.init.survey import MAX_COUNTED_GROUPS, Survey, SurveyedFile, count_groups
from goldline.kinds.registry import get_kind, resolve_alias
from goldline.schemas.recipe import BY_HASH, DEFAULT_SHARE, SPLIT_SPELLINGS
from goldline.sources.fetch.locate import is_remote
from goldline.sources.fetch.selection import PAGE_SUFFIXES, WILDCARD, format_names, get_format_suffix, guess_split

SHARES = (0.02, 0.05, 0.1, 0.15)
"""The fractions of the data that a held-out split may get."""
MIN_HELD_OUT_GROUPS = 50
"""A held-out split gets the smallest of `SHARES` that gives it this many groups."""
MAX_LISTED_FILES = 12
"""If there are more files than this, the recipe names their folders where it can."""
_AGENT_COLUMNS = frozenset(("traj", "trace_id", "task_id", "reward", "final_reward"))
_HELD_OUT_SPLITS = ("validation", "test")


@dataclass(frozen=True)
class _DataFile:
    """A file of records or a single document, with the held-out split that its name suggests."""

    surveyed: SurveyedFile
    split: str | None

    @property
    def name(self) -> str:
        return self.surveyed.file.name

    @property
    def source_keys(self) -> str:
        """A key that is equal for files that can be listed as one source."""
        surveyed = self.surveyed
        split_column = surveyed.split_column and surveyed.split_column.name
        return repr([self.split, split_column, surveyed.guess.columns, surveyed.file.options])


@dataclass(frozen=True)
class _Source:
    """An entry in the recipe's `sources`, with the files that it covers."""

    path: Path | str
    files: Sequence[_DataFile]
    split_column: str | None = None
    """The column that pins each row, if the source follows one."""

    @property
    def split(self) -> str | None:
        """The split that the source is pinned to, which all of its files must agree on."""
        splits = {file.split for file in self.files}
        return splits.pop() if len(splits) == 1 and not self.split_column else None

    @property
    def split_values(self) -> dict[str, str]:
        """What each value of the files' split column seems to mean."""
        columns = filter(None, (file.surveyed.split_column for file in self.files))
        values = sorted({value for column in columns for value in column.values})
        return {value: SPLIT_SPELLINGS.get(value) or guess_split(value) or BY_HASH for value in values}

    def to_recipe_entry(self) -> dict[str, object]:
        first = self.files[0].surveyed
        unusual_values = {value: split for value, split in self.split_values.items() if value not in SPLIT_SPELLINGS}
        entry: dict[str, object] = {
            "path": self.path,
            "split": self.split,
            "split_column": self.split_column,
            "split_values": unusual_values if self.split_column else None,
            "columns": dict(first.guess.columns),
        }
        shared_options = {
            key: value
            for key, value in first.file.options.recipe_keys().items()
            if all(file.surveyed.file.options.recipe_keys().get(key) == value for file in self.files)
        }
        return {key: value for key, value in entry.items() if value} | shared_options


def draft_recipe(address: str, survey: Survey, recipe_folder: Path) -> tuple[Draft, int]:
    """Return a recipe for the surveyed files, and the estimated number of groups that it will split by hash."""
    kind = survey.files[0].kind
    base_folder = _find_base_folder(address)
    name = base_folder.resolve().name if base_folder else PurePosixPath(urlsplit(address).path).name.partition(".")[0]
    draft = Draft(
        recipe_folder, {"name": to_dataset_name(name), "kind": _name_kind(survey)}, warnings=list(survey.warnings)
    )

    sources = [table for source in _choose_sources(address, base_folder, survey) for table in _divide_by_table(source)]
    sources = [_follow_split_column(source, is_only_source=len(sources) == 1) for source in sources]
    unpinned_first = sorted(sources, key=lambda source: source.split is not None)
    draft.content["sources"] = [source.to_recipe_entry() for source in unpinned_first]
    pinned_splits = {source.split for source in sources if source.split}
    if pinned_splits:
        draft.comments["sources"] = "`split` puts all of a source's rows in that split. Other rows are split by hash."
    for source in sources:
        if source.split_column:
            pinned_splits |= set(source.split_values.values())
            draft.comments["sources"] = "`split_column` puts each row in the split that this column names."
            if unusual := [value for value in source.split_values if value not in SPLIT_SPELLINGS]:
                draft.warnings.append(f"Check `split_values`, which guesses what is meant by {format_names(unusual)}.")
    unpinned_files = [file for source in sources if not (source.split or source.split_column) for file in source.files]
    if held_out_names := [file.name for file in unpinned_files if file.split]:
        draft.warnings.append(
            f"Held-out files would be trained on: {format_names(held_out_names)}. "
            "Unpack or download them into a folder, and run `goldline init` on that folder."
        )

    suggest_cleaning(draft, survey)
    if settings := _merge_settings(survey.files):
        draft.content[kind] = settings

    group_count = count_groups([file.surveyed for file in unpinned_files])
    unpinned_splits = [split for split in _HELD_OUT_SPLITS if unpinned_files and split not in pinned_splits]
    if shares := choose_shares(group_count, unpinned_splits, kind):
        estimate = "at least" if group_count >= MAX_COUNTED_GROUPS else "about"
        draft.content["split"] = shares
        draft.comments["split"] = (
            f"Fractions of {estimate} {group_count:,} groups of related rows. A group shares a split."
        )
    draft.comments["train"] = f"{{model: {get_kind(kind).small_model}, steps: 200}}  # Uncomment for `goldline run`."
    return draft, group_count


def choose_shares(group_count: int, splits: Sequence[str], kind: str) -> dict[str, float]:
    """Choose the fraction of the groups that each of these held-out splits gets. Less data means larger fractions."""
    if group_count < 10:
        # This is too little for two held-out splits. There is a test split if it leaves something to train on.
        return {split: 0.3 if split == "test" and group_count > 2 else 0 for split in splits}
    share = next((share for share in SHARES if share * group_count >= MIN_HELD_OUT_GROUPS), SHARES[-1])
    return {split: max(share, get_kind(kind).default_shares.get(split, DEFAULT_SHARE)) for split in splits}


def _name_kind(survey: Survey) -> str:
    """Return the kind's name. `traces` goes by its other name, `chat`, unless the files record an agent's attempts."""
    kind = survey.files[0].kind
    is_plain_chat = kind == resolve_alias("chat") and all(_AGENT_COLUMNS.isdisjoint(f.columns) for f in survey.files)
    return "chat" if is_plain_chat else kind


def _merge_settings(files: Sequence[SurveyedFile]) -> dict[str, object]:
    """Return the first file's settings, where each path is replaced by the existing paths of all the files.

    Every file's suggestions are added, and their paths are joined in the same way.
    """
    settings = dict(files[0].guess.settings)
    for key, value in files[0].guess.settings.items():
        if isinstance(value, Path):
            candidates = dict.fromkeys(file.guess.settings[key] for file in files)
            paths = [path for path in candidates if isinstance(path, Path) and path.exists()]
            if paths:
                settings[key] = paths if len(paths) > 1 else paths[0]
    suggested = defaultdict[str, list[object]](list)
    for suggestion in (suggestion for file in files for suggestion in file.guess.suggestions):
        suggested[suggestion.key] += suggestion.value if isinstance(suggestion.value, list) else [suggestion.value]
    for key, values in suggested.items():
        paths = list(dict.fromkeys(value for value in values if isinstance(value, Path)))
        settings[key] = paths if len(paths) > 1 else (paths or values)[0]
    return settings


def _find_base_folder(address: str) -> Path | None:
    """Return the folder that the files' names are relative to, or None for a single file or a remote address.

    For a glob pattern, this is the part of the path before the first wildcard.
    """
    path = Path(address).expanduser().absolute()
    if is_remote(address) or path.is_file():
        return None
    base_folder = Path(path.anchor)
    for name in path.parts[1:]:
        if WILDCARD.search(name) and not (base_folder / name).is_dir():
            break
        base_folder /= name
    return base_folder


def _choose_sources(address: str, base_folder: Path | None, survey: Survey) -> list[_Source]:
    """Decide which paths the recipe lists as its sources."""
    files = _assign_splits(survey.files)
    path = Path(address).expanduser().absolute()
    if base_folder is None:
        return [_Source(address if is_remote(address) else path, files)]
    # A folder can only be listed if every data file in it is wanted.
    uses_every_file = path.is_dir() and survey.is_complete
    too_many_to_list = len(files) > MAX_LISTED_FILES or any(file.surveyed.file.documents for file in files)
    return list(_sources_under(base_folder, files, depth=0, list_folders=uses_every_file and too_many_to_list))


def _divide_by_table(source: _Source) -> list[_Source]:
    """Turn a source that is several tables of one file, such as the sheets of a workbook, into one for each."""
    if len({file.surveyed.file.path for file in source.files}) > 1:
        return [source]
    return [_Source(source.path, [file]) for file in source.files]


def _follow_split_column(source: _Source, is_only_source: bool) -> _Source:
    """Give a source its `split_column`, if all its files have one that says more than their names do."""
    names = {column.name if (column := file.surveyed.split_column) else None for file in source.files}
    splits = set(source.split_values.values())
    # With a single split, the column is needed only to hold out a file whose name doesn't ask for that.
    says_more = len(splits) > 1 or not (source.split or is_only_source)
    is_needed = says_more and not splits.isdisjoint(_HELD_OUT_SPLITS)
    return replace(source, split_column=names.pop()) if len(names) == 1 and is_needed else source


def _sources_under(path: Path, files: Sequence[_DataFile], depth: int, list_folders: bool) -> Iterator[_Source]:
    """Yield a source for each file or archive under `path`, which is `depth` levels below the base folder.

    With `list_folders`, a folder becomes a single source if its files would all have the same keys in the recipe.
    """
    files_agree = len({file.source_keys for file in files}) == 1
    has_only_pages = depth > 0 and all(get_format_suffix(file.name) in PAGE_SUFFIXES for file in files)
    if not path.is_dir() or ((list_folders or has_only_pages) and files_agree):
        yield _Source(path, files)
        return
    files_by_child = defaultdict[str, list[_DataFile]](list)
    for file in files:
        files_by_child[file.name.split("/")[depth]].append(file)
    for child, child_files in files_by_child.items():
        yield from _sources_under(path / child, child_files, depth + 1, list_folders)


def _assign_splits(files: Sequence[SurveyedFile]) -> list[_DataFile]:
    """List each file or document, with the held-out split that it should be pinned to, if any."""
    documents = [
        replace(surveyed, file=replace(document, documents=(document,)))
        for surveyed in files
        for document in surveyed.file.documents
    ]
    files = [*documents, *(surveyed for surveyed in files if not surveyed.file.documents)]
    splits = {surveyed.file.name: guess_split(surveyed.file.name) for surveyed in files}
    if documents and "train" not in splits.values():
        # "blood test.txt" is not a test split, so only the names of the documents' folders count.
        splits = {name: guess_split(name.rpartition("/")[0]) for name in splits}
    held_out = {name: split for name, split in splits.items() if split in _HELD_OUT_SPLITS}
    if len(held_out) == len(splits):
        # Something must be left to train on: the validation files if there are any, and otherwise all of them.
        has_validation = "validation" in held_out.values()
        held_out = {name: split for name, split in held_out.items() if split == "test" and has_validation}
    elif "test" not in held_out.values():
        # Benchmarks that keep their test set private are scored on their dev set.
        held_out = {name: "test" if "dev" in name.lower() else split for name, split in held_out.items()}
    return [_DataFile(surveyed, held_out.get(surveyed.file.name)) for surveyed in files]
