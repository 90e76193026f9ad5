"""Where things lie in a dataset's folder, `STORE/NAME`."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from goldline.errors import InputError, MissingFileError
from goldline.schemas.manifest import Manifest


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def pointer(self) -> Path:
        return self.path / "latest.json"

    @property
    def files(self) -> Path:
        return self.path / "files"

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def builds(self) -> Path:
        return self.path / "builds"

    def manifest_path(self, version: str) -> Path:
        return self.path / "versions" / f"{version}.json"

    def versions(self) -> list[str]:
        """Oldest first."""
        manifests = (self.path / "versions").glob("[!.]*.json")
        return [path.stem for path in sorted(manifests, key=lambda path: path.stat().st_mtime_ns)]

    def latest(self) -> str:
        try:
            return str(json.loads(self.pointer.read_bytes())["version"])
        except (FileNotFoundError, NotADirectoryError):
            inside = sorted(str(found.parent) for found in self.path.glob("*/latest.json"))
            advice = f"It holds: {', '.join(inside)}." if inside else "`goldline build RECIPE` makes one."
            raise MissingFileError(
                f"{self.path}: no dataset is published here. A dataset is named as STORE/NAME. {advice}"
            ) from None
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.pointer}: the file names no version. Build again, or name one as STORE/NAME@VERSION."
            ) from None

    def manifest(self, version: str | None = None) -> Manifest:
        """The manifest of a version, which its first characters may stand for; by default the latest."""
        wanted = version or self.latest()
        known = self.versions()
        found = [one for one in known if one.startswith(wanted)]
        if len(found) != 1:
            raise InputError(
                f'{self.path}: {"several versions start with" if found else "there is no version"} "{wanted}". '
                f"Its versions: {', '.join(known) or 'none'}."
            )
        path = self.manifest_path(found[0])
        return Manifest.from_json(path.read_bytes().decode(errors="replace"), str(path))


def local_path(address: str | Path) -> Path:
    if re.match(r"[a-z][a-z0-9]*://", str(address)):
        raise InputError(f"{address}: a store is a folder. Give a path, and sync it with a bucket yourself.")
    return Path(address).expanduser()


def parse_address(address: str | Path) -> tuple[Folder, str | None]:
    """`STORE/NAME` or `STORE/NAME@VERSION`."""
    path = local_path(address)
    name, at, version = path.name.rpartition("@")
    if not at or not name or path.is_dir():
        return Folder(path), None
    return Folder(path.with_name(name)), None if version == "latest" else version
