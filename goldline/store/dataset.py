"""A published version of a dataset, read through its checksums.

This module needs pyarrow, numpy and tokenizers alone, so it works on a bare training machine.
"""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tokenizers import Tokenizer

from goldline.errors import InputError, nearest
from goldline.schemas.manifest import FATES, SPLITS, Manifest, StoredFile
from goldline.store.files import sha256_of
from goldline.store.layout import Folder, parse_address
from goldline.store.loader import Loader
from goldline.store.tokens import Examples, TokenStream, id_type

if TYPE_CHECKING:
    import datasets

REPAIR = "Copy the dataset again, or build it again."


class Dataset:
    """One version. Each file's checksum is checked the first time it is used."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder.absolute()
        self.manifest = manifest
        self._checked: set[StoredFile] = set()

    @classmethod
    def open(cls, address: str | Path) -> Dataset:
        """Open `STORE/NAME`, which is the latest version, or `STORE/NAME@VERSION`."""
        folder, version = parse_address(address)
        return cls(folder.path, folder.manifest(version))

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def address(self) -> str:
        return f"{self.folder}@{self.version}"

    @property
    def runs(self) -> Path:
        """The folder of the dataset's training runs."""
        return Folder(self.folder).runs

    def __repr__(self) -> str:
        return f"Dataset({self.address!r})"

    def rows(self, split: str, columns: Sequence[str] | None = None) -> pa.Table:
        """The rows of `train`, `validation` or `test`, or the `dropped` ones, in the order they were read."""
        return self._table("rows", _fate(split), columns)

    def ledger(self) -> pa.Table:
        """One line for each input record."""
        return self._table("ledger")

    def findings(self) -> pa.Table:
        return self._table("findings")

    def tokens(self, split: str) -> TokenStream:
        """The ids of a split's rows, end to end."""
        parts = [np.load(path, mmap_mode="r") for path in self.paths("tokens", _fate(split))]
        return TokenStream(parts, id_type(self.manifest.tokenizer.vocab_size))

    def examples(self, split: str) -> Examples:
        """The ids and target spans of each row of a split."""
        return Examples(self.tokens(split), self.rows(split, ["token_count", "targets"]))

    def loader(
        self,
        split: str,
        *,
        batch_size: int = 8,
        seed: int = 1337,
        shuffle: bool = True,
        epochs: int = 1,
        start: int = 0,
    ) -> Loader:
        """Padded batches of a split, from batch number `start` on."""
        if split not in SPLITS:
            raise InputError(f'There is no split "{split}" to load. {nearest(split, SPLITS)}')
        pad_id = self.manifest.tokenizer.pad_id
        return Loader(self.examples(split), pad_id, batch_size, seed, shuffle, epochs, start)

    def tokenizer(self) -> Tokenizer:
        tokenizer: Tokenizer = Tokenizer.from_file(str(self.paths("tokenizer", "tokenizer.json")[0]))
        return tokenizer

    def tokenizer_files(self) -> dict[str, str]:
        """The text of each of the tokenizer's files."""
        return {file.label: self.path(file).read_bytes().decode() for file in self.manifest.stored("tokenizer")}

    def settings(self, section: str) -> dict[str, Any]:
        """One section of the recipe's settings that shaped the data."""
        found = self.manifest.settings.get(section)
        return dict(found) if isinstance(found, Mapping) else {}

    def save_tokenizer(self, folder: Path) -> None:
        """Write the tokenizer and its chat template into a folder, for transformers to load."""
        folder.mkdir(parents=True, exist_ok=True)
        for file in self.manifest.stored("tokenizer"):
            shutil.copyfile(self.path(file), folder / Path(file.label).name)

    def to_datasets(self) -> datasets.DatasetDict:
        """The splits that have rows, each row with its `input_ids` and `labels`."""
        import datasets

        splits = {}
        for split in SPLITS:
            if self.manifest.rows[split]:
                examples = self.examples(split)
                each = [examples[row] for row in range(len(examples))]
                table = self.rows(split)
                table = table.append_column("input_ids", pa.array([one.ids.astype(np.int64) for one in each]))
                table = table.append_column("labels", pa.array([one.labels() for one in each]))
                splits[split] = datasets.Dataset(table, fingerprint=f"{self.version}-{split}")
        return datasets.DatasetDict(splits)

    def paths(self, role: str, label: str | None = None) -> list[Path]:
        return [self.path(file) for file in self.manifest.stored(role, label)]

    def path(self, file: StoredFile) -> Path:
        """Where a file of the manifest lies. Raises if it is not the file that was published."""
        if file not in self._checked:
            if fault := self._fault(file):
                raise InputError(f"{fault} {REPAIR}")
            self._checked.add(file)
        return self.folder / file.path

    def verify(self) -> list[str]:
        """One sentence for each file that is missing or damaged."""
        return [fault for file in self.manifest.files if (fault := self._fault(file))]

    def _fault(self, file: StoredFile) -> str | None:
        path = self.folder / file.path
        if Path(file.path).parent != Path("files"):
            return f"{path}: the manifest names a file outside the dataset."
        if not path.is_file():
            return f"{path}: the file is missing."
        if sha256_of(path) != file.sha256:
            return f"{path}: the file does not match its checksum."
        return None

    def _table(self, role: str, label: str | None = None, columns: Sequence[str] | None = None) -> pa.Table:
        return pa.concat_tables(pq.ParquetFile(path).read(columns) for path in self.paths(role, label))


def _fate(split: str) -> str:
    if split not in FATES:
        raise InputError(f'There is no split "{split}". {nearest(split, FATES)}')
    return split
