"""Find the descriptions of a file's databases, for `goldline init`."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from goldline.errors import InputError
from goldline.gold.engines.database import Database, list_available_names, locate_databases, parse_places
from goldline.kinds.guessing import Suggestion
from goldline.kinds.sql.describing.files import (
    BIRD_FOLDER,
    NESTED_SUFFIXES,
    DescriptionFile,
    list_description_files,
    list_files_beside,
)
from goldline.kinds.sql.describing.loading import has_comments, match_files
from goldline.kinds.sql.describing.reading import read_entries
from goldline.sources.readers.options import ignore_warning

_MAX_SEARCH_DEPTH = 3
_MAX_SEARCH_FOLDERS = 1000
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_LIKELY_NAME = re.compile("descri|schema|metadata|dictionary|column|comment|glossary|models|sources", re.IGNORECASE)


def suggest_descriptions(near: Sequence[Path], setting: object, names: Collection[str]) -> list[Suggestion]:
    """Suggest `sql.descriptions` if the databases describe themselves, or if files below the folders `near` do.

    `setting` is the value of `sql.databases`, and `names` are the databases that the questions name.
    """
    databases: dict[str, Database] = {}
    # Questions are often in a folder of their own, next to that of the databases.
    folders = [*near, *(folder.parent / "databases" for folder in near)]
    # The databases may be missing, remote or on a server that is down, which the build will report.
    with suppress(InputError, OSError):
        places = parse_places(setting)
        folders += [place for place in places if isinstance(place, Path)]
        names = names or list_available_names(places, [])
        databases = {name: Database(location) for name, location in locate_databases(places, names).items()}
    candidates = dict.fromkeys(path.absolute() for folder in folders for path in _list_candidates(folder, names))
    files_by_path = {path: files for path in candidates if (files := _list_useful_files(path, names, databases))}
    bird_files = list(list_files_beside(databases))
    used = [file.path for files in (bird_files, *files_by_path.values()) for file in files]
    if paths := list(files_by_path):
        remark = "Descriptions of columns were found. `sql.descriptions` names them, so that prompts show them."
        return [Suggestion("descriptions", paths if len(paths) > 1 else paths[0], remark, used)]
    with suppress(InputError, OSError):
        if bird_files or any(map(has_comments, databases.values())):
            remark = "The databases come with descriptions of their columns, which `sql.descriptions` puts in prompts."
            return [Suggestion("descriptions", True, remark, used)]
    return []


def _list_candidates(root: Path, names: Collection[str]) -> Iterator[Path]:
    """Yield the files whose names suggest descriptions, or their folder if each database has a file of its own."""
    for folder, subfolders, file_names in islice(os.walk(root), _MAX_SEARCH_FOLDERS):
        is_deepest = len(Path(folder).relative_to(root).parts) >= _MAX_SEARCH_DEPTH
        subfolders[:] = sorted(name for name in subfolders if not (is_deepest or name[0] == "." or name == BIRD_FOLDER))
        for path in (Path(folder, name) for name in sorted(file_names)):
            if path.stem in names and path.suffix in NESTED_SUFFIXES:
                home = path.parent.parent if path.parent.name == path.stem else path.parent
                yield home if len(names) > 1 or path.parent.name == path.stem else path
            elif _LIKELY_NAME.search(path.stem) and path.suffix.lower() in (*NESTED_SUFFIXES, *_TABLE_SUFFIXES):
                yield path


def _list_useful_files(path: Path, names: Collection[str], databases: Mapping[str, Database]) -> list[DescriptionFile]:
    """Return the files at a path if they describe the databases. Without databases, their form alone decides."""
    with suppress(InputError, OSError):
        files = list_description_files(path, databases or names)
        if databases:
            return files if match_files(files, databases, ignore_warning) else []
        return [file for file in files if file.database and read_entries(file, ignore_warning)]
    return []
