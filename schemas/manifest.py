"""The manifest, which describes one version of a dataset and lists all its files.

A version is the hash of its manifest. The manifest therefore holds no time, local path or machine name, and the same
input gives the same version anywhere. The classes are plain dataclasses, so that a training machine needs no pydantic.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Self, TypeAlias, TypeVar

from goldline.errors import InputError
from goldline.schemas.type_checks import check_types

FORMAT = 1
"""The newest format of manifest that this release reads, and the one that it writes."""

SPLITS = ("train", "validation", "test")
"""The splits, from least to most protected. When a row leaks between two splits, the less protected one loses it."""
DROPPED = "dropped"
FATES = (*SPLITS, DROPPED)
"""What can become of an input record: it goes to a split, or it is dropped."""

# A dataset's layout says how its tokens are trained on.
EXAMPLES = "examples"
"""The layout in which each row is trained on separately, with a loss mask."""
STREAM = "stream"
"""The layout in which rows are concatenated, and trained on in blocks that run across their boundaries."""
LABELS = "labels"
"""The layout in which each row lists candidate labels, and the model scores the marker token of each."""

SOURCE_FILTERS = "sources"
"""The key of a manifest's settings that holds the `where` and `limit` of each source that has one, by its number."""

Json: TypeAlias = "bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None"
_Dataclass = TypeVar("_Dataclass")

_REPAIR_ADVICE = "Copy it again, or build the dataset again."


def fingerprint(value: object) -> str:
    """Return the SHA-256 of a JSON value. The order of its keys makes no difference."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def version_of(content: Mapping[str, object]) -> str:
    """Return the version of a manifest that has this content."""
    return fingerprint(content)[:16]


@dataclass(frozen=True)
class StoredFile:
    """One file of a version."""

    role: str
    """`rows`, `tokens`, `ledger`, `findings`, `tokenizer`, or a role that the kind adds, such as `database`."""
    label: str
    """What it holds, within its role: the fate of rows and tokens, a database's name, or a tokenizer file's name."""
    path: str
    """Its path relative to the dataset's folder, such as `files/rows-train-HASH.parquet`."""
    sha256: str
    size: int
    """Its size in bytes."""


@dataclass(frozen=True)
class SourceSummary:
    """One input file. A source in the recipe can have many, as a folder or a glob does."""

    name: str
    """The file's name in the ledger's `source` column."""
    records: int
    """The number of records that were read from it."""
    pinned: str | None
    """The split that the recipe assigns all its rows to, if there is one."""
    revision: str | None = None
    """The commit that it was read at, if it is from the Hugging Face Hub."""
    number: int = 0
    """The index of the recipe's source that it belongs to."""
    weight: float | None = None
    """The sampling weight of that source."""
    tokens: dict[str, int] = field(default_factory=dict)
    """Its number of tokens in each split. A split's token stream holds the files' tokens in the manifest's order."""


@dataclass(frozen=True)
class TokenizerSummary:
    """The tokenizer that a version was tokenized with."""

    name: str | None
    """Its Hub id, or None if it was trained or read from a folder."""
    revision: str | None
    """Its Hub commit."""
    trained: bool
    """Whether Goldline trained it on the dataset."""
    vocab_size: int
    """One more than the largest id, added tokens included."""
    context: int
    """The maximum number of tokens in a training sequence."""
    stop_ids: list[int]
    """The ids that end an answer. Train rows end with the first of them."""
    pad_id: int
    sha256: str | None = None
    """The hash of `tokenizer.json`. Like a source, it is an input of the version, even if a rebuild reused it."""


@dataclass(frozen=True)
class Manifest:
    """The content of `STORE/NAME/versions/VERSION.json`."""

    name: str
    kind: str
    settings: dict[str, Json]
    """The recipe's settings that affect the data, with defaults filled in."""
    engines: dict[str, str]
    """The versions of the programs that can affect the data, such as SQLite."""
    sources: list[SourceSummary]
    rows: dict[str, int]
    """The number of records that were `read`, and the number that had each fate."""
    reasons: dict[str, int]
    """The number of rows that were dropped for each reason."""
    notes: dict[str, int]
    """The number of kept rows that have each note, such as `shortened`."""
    tokens: dict[str, int]
    """The number of tokens in each split."""
    tokenizer: TokenizerSummary
    files: list[StoredFile]
    """All the version's files. The nth `tokens` file of a fate holds the tokens of its nth `rows` file."""
    layout: str = EXAMPLES
    format: int = FORMAT

    @cached_property
    def version(self) -> str:
        return version_of(asdict(self))

    def find_files(self, role: str, label: str | None = None) -> list[StoredFile]:
        """Return the files that have this role and, if one is given, this label."""
        return [file for file in self.files if file.role == role and label in (None, file.label)]

    @cached_property
    def source_weights(self) -> dict[int, float]:
        """The weight of each source that has train rows, by its number. It is empty if the recipe gives no weight."""
        if not any(file.weight for file in self.sources):
            return {}
        return {file.number: file.weight or 1.0 for file in self.sources if file.tokens["train"]}

    def describe_selection(self, source_number: int) -> list[str]:
        """Return a phrase for each of a source's `where`, `limit` and `weight` that is in effect."""
        all_filters: Any = self.settings.get(SOURCE_FILTERS, {})
        filters = all_filters.get(str(source_number), {})
        phrases = [f"{key} {filters[key]}" for key in ("where", "limit") if filters.get(key)]
        if weight := self.source_weights.get(source_number):
            phrases.append(f"weight {weight:g} ({weight / sum(self.source_weights.values()):.1%} of training's draws)")
        return phrases

    def to_json(self) -> str:
        return json.dumps({"version": self.version, **asdict(self)}, indent=1, sort_keys=True) + "\n"

    @classmethod
    def from_json(cls, text: str, where: str) -> Self:
        """Parse a manifest, and check that it still matches its version. `where` names the file in error messages."""
        try:
            content = json.loads(text)
            if content["format"] > FORMAT:
                raise InputError(
                    f"{where}: the dataset has format {content['format']}, and this Goldline reads up to "
                    f"format {FORMAT}. Upgrade Goldline."
                )
            version = content.pop("version")
            if version != version_of(content):
                raise InputError(f"{where}: the manifest was changed after it was published. {_REPAIR_ADVICE}")
            manifest = cls._from_content(content)
        except (json.JSONDecodeError, RecursionError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{where}: the manifest is incomplete or damaged ({error}). {_REPAIR_ADVICE}") from error
        # Keep the published version. Computing it again would give another one if a release has added a field.
        vars(manifest)["version"] = version
        return manifest

    @classmethod
    def _from_content(cls, content: dict[str, Any]) -> Self:
        """Build a manifest from parsed JSON. Raises `KeyError` or `TypeError` if a part is missing or mistyped."""
        nested = {
            "sources": [from_known_fields(SourceSummary, source) for source in content["sources"]],
            "files": [from_known_fields(StoredFile, file) for file in content["files"]],
            "tokenizer": from_known_fields(TokenizerSummary, content["tokenizer"]),
        }
        manifest = from_known_fields(cls, content | nested)
        check_types(manifest, cls, "the manifest")
        missing_counts = (set(FATES) - manifest.rows.keys()) | (set(SPLITS) - manifest.tokens.keys())
        if missing_counts:
            raise KeyError(min(missing_counts))
        return manifest


def from_known_fields(dataclass_type: type[_Dataclass], values: dict[str, Any]) -> _Dataclass:
    """Build a dataclass, ignoring any fields that a later release has added within the same format."""
    known_names = {known.name for known in fields(dataclass_type)}  # type: ignore[arg-type]
    return dataclass_type(**{name: value for name, value in values.items() if name in known_names})
