"""The layout of a dataset's folder, `STORE/NAME`, and the class that reads and updates it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from goldline.errors import InputError, MissingFileError
from goldline.locations.addresses import parse_location
from goldline.locations.protocol import FileContent, Location
from goldline.schemas.manifest import Manifest

LATEST_FILE = "latest.json"
"""The file that names the latest version."""
VERSIONS_FOLDER = "versions"
"""The folder of manifests, one `VERSION.json` for each version."""
PROVENANCE_FOLDER = "provenance"
"""The folder that says, in one `VERSION.json` for each version, where its data came from."""
FILES_FOLDER = "files"
"""The folder of data files. Their names contain their hashes, so versions share the files that are unchanged."""
RUNS_FOLDER = "runs"
"""The folder of training runs."""
BUILDS_FOLDER = "builds"
"""The folder of notes on how each version was built, which let a later build see that nothing has changed."""
HOLDS_FOLDER = "held"
"""The folder of holds, one `VERSION.json` for each held version."""
REPORTS_FOLDER = "reports"
"""The folder of HTML reports."""
CACHE_FOLDER = ".goldline-cache"
"""The folder in which builds cache their finished work. It is in the store itself, beside the datasets."""

_VERSION_PATTERN = re.compile("[0-9a-f]{16}")


@dataclass(frozen=True)
class Hold:
    """A record of why a stored version must not become the latest until someone promotes it."""

    rolled_back: bool
    """True if an older version was promoted over it, and False if it failed a gate."""
    why: str


@dataclass(frozen=True)
class DatasetFolder:
    """The folder `STORE/NAME`, on disk or in a bucket, which holds all the versions and runs of one dataset."""

    location: Location

    @classmethod
    def of(cls, address: str | Path) -> DatasetFolder:
        """Return the folder at a local path or an `s3://` address. It need not exist yet."""
        return cls(parse_location(address))

    def __str__(self) -> str:
        return str(self.location)

    def version_file(self, folder: str, version: str) -> Location:
        """Return the location of a version's JSON file in a subfolder such as `VERSIONS_FOLDER`."""
        return self.location / folder / f"{version}.json"

    def versions(self) -> list[str]:
        """List the stored versions, oldest first."""
        return self._list_versions(VERSIONS_FOLDER)

    @property
    def is_dataset(self) -> bool:
        """Whether the folder holds a file that is named like a manifest.

        A `versions` folder alone is not enough, because `gc` must never mistake a user's own folder for a dataset.
        """
        return any(_VERSION_PATTERN.fullmatch(version) for version in self.versions())

    def datasets(self) -> list[DatasetFolder]:
        """List the datasets directly inside this folder. There are some only if it is really a store."""
        children = [DatasetFolder(self.location / name) for name in self.location.list_names()]
        return [child for child in children if child.is_dataset]

    def latest(self) -> str:
        """Return the latest version. Raises `InputError` if there is none."""
        latest_file = self.location / LATEST_FILE
        content = latest_file.read()
        if content is None:
            raise MissingFileError(
                f"{self}: no dataset is published here. A dataset's address is STORE/NAME. {self._advise_on_missing()}"
            )
        version = _parse_latest(content)
        if version is None:
            raise InputError(
                f"{latest_file}: the file names no version. "
                "Build the dataset again, or name a version as STORE/NAME@VERSION."
            )
        return version

    def latest_if_any(self) -> str | None:
        """Return the latest version, or None if `latest.json` is missing or unreadable."""
        return _parse_latest((self.location / LATEST_FILE).read())

    def set_latest(self, version: str, before_change: Callable[[str | None], object] | None = None) -> str | None:
        """Atomically make a version the latest, and return the version that was the latest before.

        `before_change` is called with the version that is about to be replaced, and may raise to prevent the change.
        If another process changes the latest version meanwhile, it is called again with that version.
        """
        latest_file = self.location / LATEST_FILE
        while True:
            content = latest_file.read()
            previous = _parse_latest(content)
            if previous == version:
                return previous
            if before_change is not None:
                before_change(previous)
            if latest_file.compare_and_swap(json.dumps({"version": version}) + "\n", content):
                return previous

    def manifest(self, version: str | None = None) -> Manifest:
        """Read the manifest of a version, by default the latest. A unique prefix of the version is enough."""
        prefix = version or self.latest()
        versions = self.versions()
        matches = [candidate for candidate in versions if candidate.startswith(prefix)]
        if len(matches) == 1:
            manifest_file = self.version_file(VERSIONS_FOLDER, matches[0])
            if (content := manifest_file.read()) is not None:
                return Manifest.from_json(content.text, str(manifest_file))
        problem = "several versions start with" if len(matches) > 1 else "there is no version"
        raise InputError(f'{self}: {problem} "{prefix}". Its versions: {", ".join(versions) or "none"}.')

    def holds(self) -> dict[str, Hold]:
        """Return the hold on each held version, oldest first."""
        contents = {
            version: self.version_file(HOLDS_FOLDER, version).read() for version in self._list_versions(HOLDS_FOLDER)
        }
        return {version: _parse_hold(content) for version, content in contents.items() if content}

    def hold(self, version: str, hold: Hold) -> None:
        """Put a hold on a version, so that a later build or copy does not make it the latest."""
        self.version_file(HOLDS_FOLDER, version).write(json.dumps(asdict(hold)) + "\n")

    def lift_hold(self, version: str) -> None:
        """Remove the hold on a version, if it has one."""
        (self.location / HOLDS_FOLDER).remove([f"{version}.json"])

    def _list_versions(self, folder: str) -> list[str]:
        """List the versions that have a JSON file in a subfolder, oldest first. Hidden files are unfinished writes."""
        entries = sorted((self.location / folder).list_files(), key=lambda entry: entry.modified)
        names = [entry.key for entry in entries if not entry.key.startswith(".")]
        return [name.removesuffix(".json") for name in names if name.endswith(".json")]

    def _advise_on_missing(self) -> str:
        """Tell the user what to do about a folder that has no latest version."""
        if versions := self.versions():
            return f"It has versions, but none is the latest. Choose one with `goldline promote {self}@{versions[-1]}`."
        if datasets := self.datasets():
            return f"This is a store, which holds: {', '.join(map(str, datasets))}."
        if not self.location.remote:
            if self.location.local.is_file():
                return "This is a file. A recipe's dataset is by default in `.goldline/NAME`, beside the recipe."
            in_default_store = DatasetFolder(self.location.parent / ".goldline" / self.location.name)
            if in_default_store.is_dataset:
                return f"Did you mean {in_default_store}?"
        return "Build one with `goldline build RECIPE`."


def parse_address(address: str | Path) -> tuple[DatasetFolder, str | None]:
    """Split `STORE/NAME` or `STORE/NAME@VERSION` into the folder and the version, which is None for the latest."""
    location = parse_location(address)
    name, _, version = location.name.rpartition("@")
    # An existing local folder may simply have an "@" in its name.
    if not name or (not location.remote and location.local.is_dir()):
        return DatasetFolder(location), None
    return DatasetFolder(location.parent / name), None if version == "latest" else version


def _parse_latest(content: FileContent | None) -> str | None:
    try:
        return str(json.loads(content.data)["version"]) if content else None
    except (ValueError, KeyError, TypeError):
        return None


def _parse_hold(content: FileContent) -> Hold:
    """Parse a hold's file. A damaged file still counts as a hold, so that the version stays held."""
    try:
        fields = json.loads(content.data)
        return Hold(rolled_back=bool(fields["rolled_back"]), why=str(fields["why"]))
    except (ValueError, KeyError, TypeError):
        return Hold(rolled_back=True, why="The note of why it is held can't be read.")
