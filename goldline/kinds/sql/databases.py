"""Find the databases that a recipe names, and attach them to its dataset."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa

from goldline.errors import InputError
from goldline.gold.clock import parse_now
from goldline.gold.databases import copy_standalone, hint_at_name, list_database_files
from goldline.gold.engines.database import Database, Place, list_available_names, locate_databases
from goldline.gold.engines.postgres.address import ServerAddress, ServerDatabase, is_server_address
from goldline.gold.engines.postgres.snapshots import Snapshots
from goldline.kinds.fields import Field
from goldline.kinds.protocol import AttachedFiles, Attachment
from goldline.kinds.sql.questions import choose_fields, list_script_databases
from goldline.kinds.sql.settings import SqlSettings
from goldline.progress import Progress
from goldline.sources.fetch.locate import is_remote, locate_folder

DATABASE_ROLE = "database"
_MAX_NAME_HINTS = 5


class RecipeDatabases:
    """The databases of a recipe: SQLite files, databases on a server, or else the scripts that its rows carry."""

    def __init__(self, settings: SqlSettings, folder: Path) -> None:
        """`folder` is the recipe's, to which its paths are relative."""
        self._addresses = settings.databases or []
        self._sha256 = settings.databases_sha256
        self._now = parse_now(settings.now)
        self._folder = folder
        self._snapshots = Snapshots()

    @property
    def are_scripts(self) -> bool:
        return not self._addresses

    @property
    def are_on_server(self) -> bool:
        return any(map(is_server_address, self._addresses))

    def choose_fields(self) -> Sequence[Field]:
        """Return the fields of the recipe's records. Nothing is downloaded, and no server is asked."""
        return choose_fields(list(map(self._parse_place, self._addresses)))

    def check_paths(self, cache: Path) -> None:
        """Raise if a local file or folder is missing."""
        for address in self._addresses:
            if not is_remote(address) and not is_server_address(address):
                locate_folder(address, self._folder, cache)

    def find(self, names: Sequence[str], cache: Path, progress: Progress) -> dict[str, Path | ServerDatabase]:
        """Find the named databases, and warn about each missing one whose name is close to another."""
        if self._sha256 and len(self._addresses) != 1:
            raise InputError("databases_sha256 is for one archive, and there are several or none. Remove it.")
        places: list[Place] = [
            ServerAddress.parse(address)
            if is_server_address(address)
            else locate_folder(address, self._folder, cache, self._sha256, progress)
            for address in self._addresses
        ]
        found = locate_databases(places, names)
        if missing := sorted(set(names) - found.keys()):
            known = list_available_names(places, list(found))
            hints = ((name, hint) for name in missing if (hint := hint_at_name(name, known)))
            for name, hint in islice(hints, _MAX_NAME_HINTS):
                progress.warn(f'There is no database "{name}", so its questions are dropped.{hint}')
        return found

    def attach(self, name: str, location: Path | ServerDatabase) -> Attachment:
        """Attach a SQLite file, or a file that says where a server's database is and identifies its current data."""
        if isinstance(location, Path):
            copy = partial(copy_standalone, location)
            return Attachment(DATABASE_ROLE, name, ".sqlite", list_database_files(location), copy)
        text = self._snapshots.take(location).to_json()
        return Attachment(DATABASE_ROLE, name, ServerDatabase.SUFFIX, [], partial(Path.write_text, data=text), text)

    def get(self, rows: pa.Table, attached: AttachedFiles) -> dict[str, Database]:
        """Return, by name, the databases on which these rows' queries run."""
        if self.are_scripts:
            return list_script_databases(rows, self._now)
        files = {name: file for (role, name), file in attached.items() if role == DATABASE_ROLE}
        return {name: Database.from_stored(file.path, file.digest, self._now) for name, file in files.items()}

    def release(self) -> None:
        """End the snapshots that `attach` took."""
        self._snapshots.close()

    def _parse_place(self, address: str) -> Place | str:
        """Return an entry of `sql.databases` as a server's address, a local path, or else the URL that it is."""
        if is_server_address(address):
            return ServerAddress.parse(address)
        # Path.expanduser raises for a name such as ~old.db, which is not a user's home folder.
        return address if is_remote(address) else self._folder / os.path.expanduser(address)  # noqa: PTH111
