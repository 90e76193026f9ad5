"""A version's provenance: where its data came from, and what its build warned about.

It is stored beside the manifest, and is not part of the version's hash. The same rows therefore keep their version
when their file is moved, saved with other line endings, or given a licence.
"""

import json
from dataclasses import asdict, dataclass
from typing import Self

from goldline.errors import InputError
from goldline.schemas.manifest import fingerprint, from_known_fields


@dataclass(frozen=True)
class FileChecksum:
    """One file that records were read from. For an archive, these are the files inside it."""

    name: str
    """The file's name in the ledger's `source` column."""
    sha256: str
    """For a set of plain documents, this is the SHA-256 of a list of their checksums and names."""
    size: int


@dataclass(frozen=True)
class SourceProvenance:
    """One of the recipe's sources."""

    address: str
    """Its URL without any password or query string, its path relative to the recipe, or else just its name."""
    revision: str | None
    """The commit of a Hub dataset."""
    license: str | None
    citation: str | None
    files: list[FileChecksum]


@dataclass(frozen=True)
class Provenance:
    """The content of `STORE/NAME/provenance/VERSION.json`, from the most recent build that gave the version."""

    sources: list[SourceProvenance]
    warnings: list[str]

    def to_json(self) -> str:
        content = asdict(self)
        return json.dumps(content | {"checksum": fingerprint(content)}, indent=1) + "\n"

    @classmethod
    def from_json(cls, data: bytes, where: str) -> Self:
        """Parse the file, and check it against its own checksum. `where` names the file in the error message."""
        try:
            content = json.loads(data)
            is_intact = content.pop("checksum") == fingerprint(content)
        except (ValueError, KeyError, TypeError, AttributeError):
            is_intact = False
        if not is_intact:
            raise InputError(f"{where}: the file is damaged. Copy the dataset again, or build it again.")
        sources = []
        for source in content["sources"]:
            files = [from_known_fields(FileChecksum, file) for file in source["files"]]
            sources.append(from_known_fields(SourceProvenance, source | {"files": files}))
        return cls(sources, content["warnings"])
