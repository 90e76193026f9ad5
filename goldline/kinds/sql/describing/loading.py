"""Gather the descriptions that files give for a set of databases."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from goldline.errors import InputError
from goldline.gold.engines.database import Database
from goldline.gold.prompting.comments import read_comments
from goldline.gold.prompting.descriptions import DESCRIPTIONS_ROLE, Descriptions
from goldline.kinds.protocol import AttachedFiles, Attachment
from goldline.kinds.sql.describing.files import (
    BIRD_FOLDER,
    DescriptionFile,
    list_description_files,
    list_files_beside,
)
from goldline.kinds.sql.describing.matching import match_descriptions
from goldline.progress import Progress
from goldline.sources.fetch.archives import is_archive
from goldline.sources.fetch.locate import is_remote, locate, locate_folder
from goldline.sources.readers.options import Warn


def attach_descriptions(
    addresses: Sequence[str], base: Path, databases: Mapping[str, Database], cache: Path, progress: Progress
) -> list[Attachment]:
    """Return a JSON attachment for each database that files describe. `base` is the folder of the recipe."""
    if addresses and not databases:
        raise InputError("files can't describe the records' own scripts. Write comments in those, and give `true`.")
    paths = [path for address in addresses for path in _locate(address, base, cache, progress)]
    described = load_descriptions(paths, databases, progress.warn)
    if databases and not described and not any(map(has_comments, databases.values())):
        progress.warn(f"No database has comments or a {BIRD_FOLDER} folder, so `sql.descriptions` adds nothing.")
    texts = {name: descriptions.to_json() for name, descriptions in described.items()}
    return [
        Attachment(DESCRIPTIONS_ROLE, name, ".json", [], partial(Path.write_text, data=text), text)
        for name, text in texts.items()
    ]


def read_attached_descriptions(attached: AttachedFiles) -> dict[str, Descriptions]:
    """Read the results of `attach_descriptions`, by the name of their database."""
    files = {name: file for (role, name), file in attached.items() if role == DESCRIPTIONS_ROLE}
    return {name: Descriptions.from_json(file.path.read_text()) for name, file in files.items()}


def _locate(address: str, base: Path, cache: Path, progress: Progress) -> list[Path]:
    """Return the local folder or files at one of the addresses in `sql.descriptions`."""
    path = base / Path(address).expanduser()
    if is_remote(address):
        is_folder = address.endswith("/") or address.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz"))
    elif path.is_file() and not is_archive(path, path.name):
        return [path]
    else:
        is_folder = path.exists()
    if is_folder:
        return [locate_folder(address, base, cache, None, progress)]
    return [file.path for file in locate(address, base, cache, None, progress)]


def load_descriptions(paths: Sequence[Path], databases: Mapping[str, Database], warn: Warn) -> dict[str, Descriptions]:
    """Read BIRD's folders beside the SQLite files, and then the files and folders `paths`, which win over them."""
    files = list(list_files_beside(databases))
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder of descriptions. Check the path.")
        files += list_description_files(path, databases)
    return match_files(list({file.path.resolve(): file for file in files}.values()), databases, warn)


def match_files(
    files: Sequence[DescriptionFile], databases: Mapping[str, Database], warn: Warn
) -> dict[str, Descriptions]:
    """Return what the files say about each database. Only the databases that they may be about are opened."""
    catalogs = {}
    described_names = {file.database for file in files}
    for name, database in databases.items():
        if None in described_names or name in described_names:
            with database.open() as sandbox:
                catalogs[name] = sandbox.catalog
    return match_descriptions(files, catalogs, warn)


def has_comments(database: Database) -> bool:
    """Return whether the database itself describes any of its tables or columns."""
    with database.open() as sandbox:
        return bool(read_comments(sandbox).tables)
