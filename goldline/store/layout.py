"""Where things lie in a dataset's folder, `STORE/NAME`."""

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

LATEST_FILE, VERSIONS, FILES, RUNS = "latest.json", "versions", "files", "runs"
BUILDS, HELD, REPORTS, CACHE = "builds", "held", "reports", ".goldline-cache"


@dataclass(frozen=True)
class Hold:
    """Why a stored version does not become the latest by itself."""

    rolled_back: bool
    """Or else it failed a gate."""
    why: str


@dataclass(frozen=True)
class DatasetFolder:
    location: Location

    @classmethod
    def of(cls, address: str | Path) -> DatasetFolder:
        return cls(parse_location(address))

    def __str__(self) -> str:
        return str(self.location)

    def version_file(self, folder: str, version: str) -> Location:
        """A version's manifest, build note or hold."""
        return self.location / folder / f"{version}.json"

    def versions(self) -> list[str]:
        """Oldest first."""
        return self._noted(VERSIONS)

    def _noted(self, folder: str) -> list[str]:
        entries = sorted((self.location / folder).entries(), key=lambda entry: entry.modified)
        return [one.key.removesuffix(".json") for one in entries if one.key.endswith(".json") and one.key[0] != "."]

    @property
    def is_dataset(self) -> bool:
        """By a manifest's name, since `gc` must never take someone's own folder for one."""
        return any(re.fullmatch("[0-9a-f]{16}", version) for version in self.versions())

    def datasets(self) -> list[DatasetFolder]:
        """Those in it, if it is a store."""
        return [folder for name in self.location.names() if (folder := DatasetFolder(self.location / name)).is_dataset]

    def latest(self) -> str:
        if (pointer := (self.location / LATEST_FILE).read()) is None:
            advice = "`goldline build RECIPE` makes one."
            if known := self.versions():
                advice = f"None of its versions is the latest: `goldline promote {self}@{known[-1]}` makes it so."
            elif inside := [str(one) for one in self.datasets()]:
                advice = f"It holds: {', '.join(inside)}."
            raise MissingFileError(f"{self}: no dataset is published here. A dataset is named as STORE/NAME. {advice}")
        if (version := _named_by(pointer)) is None:
            raise InputError(
                f"{self.location / LATEST_FILE}: the file names no version. Build again, or name one as STORE/NAME@VERSION."
            )
        return version

    def latest_if_any(self) -> str | None:
        return _named_by((self.location / LATEST_FILE).read())

    def set_latest(self, version: str, allow: Callable[[str | None], object] = lambda _: None) -> str | None:
        """Make a version the latest, and return the one before. `allow` is shown that one, and may raise."""
        while True:
            pointer = (self.location / LATEST_FILE).read()
            if (before := _named_by(pointer)) == version:
                return before
            allow(before)
            if (self.location / LATEST_FILE).compare_and_swap(json.dumps({"version": version}) + "\n", pointer):
                return before

    def manifest(self, version: str | None = None) -> Manifest:
        """The manifest of a version, which its first characters may stand for; by default the latest."""
        wanted = version or self.latest()
        known = self.versions()
        found = [one for one in known if one.startswith(wanted)]
        if len(found) != 1 or (stored := self.version_file(VERSIONS, found[0]).read()) is None:
            raise InputError(
                f'{self}: {"several versions start with" if len(found) > 1 else "there is no version"} "{wanted}". '
                f"Its versions: {', '.join(known) or 'none'}."
            )
        return Manifest.from_json(stored.text, str(self.version_file(VERSIONS, found[0])))

    def holds(self) -> dict[str, Hold]:
        """By version, oldest first."""
        found = {version: self.version_file(HELD, version).read() for version in self._noted(HELD)}
        return {version: _hold(stored) for version, stored in found.items() if stored}

    def hold(self, version: str, hold: Hold) -> None:
        self.version_file(HELD, version).write(json.dumps(asdict(hold)) + "\n")

    def lift_hold(self, version: str) -> None:
        (self.location / HELD).remove([f"{version}.json"])


def _named_by(pointer: FileContent | None) -> str | None:
    try:
        return str(json.loads(pointer.data)["version"]) if pointer else None
    except (ValueError, KeyError, TypeError):
        return None


def _hold(stored: FileContent) -> Hold:
    try:
        noted = json.loads(stored.data)
        return Hold(bool(noted["rolled_back"]), str(noted["why"]))
    except (ValueError, KeyError, TypeError):
        return Hold(True, "The note of why it is held can't be read.")


def parse_address(address: str | Path) -> tuple[DatasetFolder, str | None]:
    """`STORE/NAME` or `STORE/NAME@VERSION`."""
    whole = parse_location(address)
    name, at, version = whole.name.rpartition("@")
    if not at or not name or (not whole.remote and whole.local.is_dir()):
        return DatasetFolder(whole), None
    return DatasetFolder(whole.parent / name), None if version == "latest" else version
