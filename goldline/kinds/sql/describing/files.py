"""Find the files that describe a set of databases."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from goldline.errors import InputError
from goldline.gold.engines.database import Database

BIRD_FOLDER = "database_description"
NESTED_SUFFIXES = (".json", ".yaml", ".yml")
"""The extensions of the files that are read as one nested value. Any other file is a table of descriptions."""


@dataclass(frozen=True)
class DescriptionFile:
    """A file of descriptions."""

    path: Path
    database: str | None
    """The database that it is about, or None if it may be about any of them."""
    table: str | None = None
    """The table that it is about, if it is one of the files in a folder of BIRD's."""


def list_description_files(path: Path, databases: Collection[str]) -> list[DescriptionFile]:
    """List the file at `path`, or the files in that folder which describe these databases."""
    if path.is_file():
        return [DescriptionFile(path, path.stem if path.stem in databases else None)]
    if path.name == BIRD_FOLDER:
        files = list(_list_bird_files(path, path.parent.name if path.parent.name in databases else None))
    else:
        files = list(search_folder(path, databases))
    if not files:
        name = min(databases, default="NAME")
        raise InputError(
            f"{path} has no descriptions of the questions' databases. Name a file, or a folder that has {name}.json, "
            f"{name}.yaml or {name}/{BIRD_FOLDER}."
        )
    return files


def search_folder(folder: Path, databases: Collection[str]) -> Iterator[DescriptionFile]:
    """Yield each database's NAME.json or NAME.yaml, in the folder or in NAME/, and the files of BIRD's folder there."""
    children = {child.name: child for child in folder.iterdir()}
    for name in sorted(databases):
        file_names = [name + suffix for suffix in NESTED_SUFFIXES]
        paths = [children[file_name] for file_name in file_names if file_name in children]
        if name in children:
            yield from _list_bird_files(children[name] / BIRD_FOLDER, name)
            paths += [children[name] / file_name for file_name in file_names]
        yield from (DescriptionFile(path, name) for path in paths if path.is_file())


def list_files_beside(databases: Mapping[str, Database]) -> Iterator[DescriptionFile]:
    """Yield the files of BIRD's folder next to each SQLite file, unless several of the databases share that folder."""
    for name in sorted(databases):
        path = databases[name].location
        if isinstance(path, Path) and (path.parent.name == path.stem or len(databases) == 1):
            yield from _list_bird_files(path.parent / BIRD_FOLDER, name)


def _list_bird_files(folder: Path, database: str | None) -> Iterator[DescriptionFile]:
    for path in sorted(folder.glob("*.[cC][sS][vV]")):
        if not path.name.startswith("."):
            yield DescriptionFile(path, database, table=path.stem)
