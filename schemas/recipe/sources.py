"""The keys of a recipe's `sources`, and of the other files of records that it can name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from goldline.schemas.sections import AnyCase, Section, Text

BY_HASH = "hash"
"""In `split_values`, this means that a row is not pinned, and is split by the hash of its group."""
SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev", "development"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "heldout", "held-out", "held_out", "holdout"), "test"),
}
"""The values that a source's `split_column` may have, in any case, and the split that each of them means."""


def _as_split_value(value: object) -> object:
    """Spell a key of `split_values` as the cells are compared: as trimmed, lower-case text."""
    return str(value).strip().lower() if isinstance(value, str | int) else value


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f'there is no encoding called "{name}". Use a name such as windows-1252.') from None
    return name


Checksum: TypeAlias = Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")]


class RecordsFile(Section):
    """A file of records, and how to read it."""

    path: Text
    """A file, folder, glob, archive or URL. A relative path starts at the recipe's folder."""
    encoding: Annotated[Text, AfterValidator(_check_encoding)] | None = None
    """The text encoding, such as `windows-1252`. By default it is UTF-8, or UTF-16 or UTF-32 if the file starts so."""
    sheet: Text | None = None
    """For a workbook: the name of the sheet to read. It is needed if several sheets have content."""
    quoted: bool | None = None
    """For TSV and CSV: whether double quotes enclose cells. If false, they are text, and each line is one record."""
    records_key: Text | None = None
    """For a JSON object: the key whose list holds the records."""
    extractor: Annotated[Literal["resiliparse", "trafilatura"] | None, AnyCase] = None
    """For HTML and WARC files: the library that finds a page's main text. By default it is resiliparse, which is the
    faster. trafilatura is the more accurate."""

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_path(cls, value: object) -> object:
        return {"path": value} if isinstance(value, str | int | Path) else value


class Address(RecordsFile):
    """Where records come from."""

    sha256: Checksum | None = None
    """The SHA-256 that the file or archive must have."""
    config: Text | None = None
    """For a Hub dataset: the subset to read."""
    revision: Text | None = None
    """For a Hub dataset: the branch, tag or commit."""
    from_split: Text | None = None
    """For a Hub dataset: which of its splits to read."""
    limit: Annotated[int, Field(ge=1)] | None = None
    """For a Hub dataset: the largest number of rows to read."""

    _hub_only_keys: ClassVar[tuple[str, ...]] = ("config", "revision", "from_split", "limit")

    @property
    def on_hub(self) -> bool:
        return self.path.startswith("hf://")

    @model_validator(mode="after")
    def _check_keys_fit_address(self) -> Self:
        for key in ("sha256",) if self.on_hub else self._hub_only_keys:
            if getattr(self, key) is not None:
                raise ValueError(f"{key} is {'not' if self.on_hub else 'only'} for hf:// addresses. Remove it.")
        return self


class Source(Address):
    """Records to build the dataset from."""

    split: Annotated[Literal["train", "validation", "test"] | None, AnyCase] = None
    """Pins the source to this split: all its rows go there, instead of being divided by hash."""
    split_column: Text | None = None
    """Pins each row to the split that this column names, such as train, dev or test."""
    split_values: dict[
        Annotated[str, BeforeValidator(_as_split_value)],
        Annotated[Literal["train", "validation", "test", "hash"], AnyCase],
    ] = {}
    """The split that a value of `split_column` means, if not the usual one. `hash` leaves its rows unpinned."""
    columns: dict[str, Text] = {}
    """The column that holds each field, where it has none of the field's usual names."""
    where: Text | None = None
    """A DuckDB expression, like the recipe's `where`, that only this source's records must satisfy."""
    limit: Annotated[int, Field(ge=1)] | None = None
    """The largest number of rows to take. They are a sample of those that pass the filters, chosen by a hash of their
    content. From a Hub dataset they are the first rows instead, so that the rest is not downloaded."""
    weight: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """How often training draws from this source, relative to the other sources' weights and whatever their sizes."""
    license: Text | None = None
    """The licence of the data, such as `cc-by-4.0`. It is recorded with the dataset, and shown in its card."""
    citation: Text | None = None
    """How to cite the data, as text or BibTeX. It is recorded with the dataset, and shown in its card."""
    table: SkipJsonSchema[Any] = Field(default=None, repr=False)
    """In place of `path`, in a recipe that is given as a mapping: a pandas, Arrow or `datasets` table."""
    name: SkipJsonSchema[Text | None] = None
    """What the ledger calls a `table`."""

    _hub_only_keys = ("config", "revision", "from_split")

    @property
    def sample_size(self) -> int | None:
        """The `limit` that the filter stage applies. That of a Hub dataset has been applied by its download."""
        return None if self.on_hub else self.limit

    @model_validator(mode="after")
    def _check_split_keys(self) -> Self:
        if self.split and self.split_column:
            raise ValueError("it has both `split` and `split_column`. Keep one of them.")
        if self.split_values and not self.split_column:
            raise ValueError("`split_values` goes with a column. Give `split_column` too, or remove it.")
        return self

    @model_validator(mode="before")
    @classmethod
    def _check_table(cls, value: object) -> object:
        if not isinstance(value, Mapping):
            if hasattr(value, "shape"):
                raise ValueError('table must be given as {"table": ...}.')
            return value
        if value.get("table") is None:
            if value.get("name") is not None:
                raise ValueError("name is only for a `table`, because a file is called by its own name. Remove it.")
            return value
        for key in ("path", "sha256"):
            if key in value:
                raise ValueError(f"{key} is for a file, and this source is a `table`. Keep one of them.")
        return {**value, "path": "<table>"}  # The plan writes the table to a file, and fills in its path.
