"""A published version of a dataset, read through its checksums.

This module needs pyarrow, numpy and tokenizers alone, so it works on a bare training machine.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tokenizers import Tokenizer

from goldline.arrays import Indices, offsets_from_lengths
from goldline.errors import InputError, suggest
from goldline.loaders.blocks import BlockLoader, Corpus
from goldline.loaders.decisions import DecisionCollator, DecisionLoader, DecisionSequences
from goldline.loaders.examples import Loader
from goldline.loaders.tokens import Examples, TokenStream, token_dtype
from goldline.locations.bucket import map_in_threads
from goldline.locations.checked import DamagedFileError, verified_path
from goldline.schemas.decisions import MARKERS
from goldline.schemas.manifest import EXAMPLES, FATES, SPLITS, STREAM, Manifest, StoredFile
from goldline.schemas.tables import SEQUENCES
from goldline.store.layout import DatasetFolder, parse_address
from goldline.store.upload import check_file, stored_at

if TYPE_CHECKING:
    import datasets

REPAIR = "Copy the dataset again, or build it again."


class Dataset:
    """One version. Each file's checksum is checked the first time it is used, and only then is it fetched."""

    def __init__(self, home: DatasetFolder, manifest: Manifest) -> None:
        self.home = home
        self.manifest = manifest
        self._checked: set[StoredFile] = set()

    @classmethod
    def open(cls, address: str | Path) -> Dataset:
        """Open `STORE/NAME`, which is the latest version, or `STORE/NAME@VERSION`."""
        folder, version = parse_address(address)
        return cls(folder, folder.manifest(version))

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def address(self) -> str:
        return f"{self.home}@{self.version}"

    @property
    def folder(self) -> Path:
        """The dataset's folder; or for one in a bucket, where its files are cached."""
        return self.home.location.local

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
        return TokenStream(self.paths("tokens", _fate(split)), token_dtype(self.manifest.tokenizer.vocab_size))

    def offsets(self, split: str) -> Indices:
        """The document index: row n of a split is `tokens[offsets[n] : offsets[n + 1]]`."""
        return offsets_from_lengths(self.rows(split, ["token_count"]).column(0).to_numpy())

    def examples(self, split: str) -> Examples:
        """The ids and target spans of each sequence of a split."""
        parted = SEQUENCES in pq.read_schema(self.paths("rows", _fate(split))[0]).names
        return Examples(self.tokens(split), self.rows(split, ["token_count", "targets", *[SEQUENCES] * parted]))

    def decisions(self, split: str) -> DecisionSequences:
        """The sequences of a split of typed decisions, each with its questions."""
        settings, rows = self.settings("decisions"), self.rows(split, ["questions", "gold"])
        markers = self.tokenizer().encode("".join(MARKERS), add_special_tokens=False).ids
        return DecisionSequences(self.examples(split), rows, markers, settings["slots"], settings["max_questions"])

    def loader(
        self,
        split: str,
        *,
        batch_size: int = 8,
        seed: int = 1337,
        shuffle: bool = True,
        epochs: int | None = 1,
        start: int = 0,
        context: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        worker: int = 0,
        workers: int = 1,
        state: Mapping[str, object] | None = None,
    ) -> Loader | BlockLoader | DecisionLoader:
        """Batches of a split, from batch number `start` on: (x, y) blocks of a stream, or else padded rows."""
        if split not in SPLITS:
            raise InputError(f'There is no split "{split}" to load. {suggest(split, SPLITS)}')
        if self.manifest.layout != STREAM:
            if epochs is None or (context, rank, world_size, worker, workers, state) != (None, 0, 1, 0, 1, None):
                raise InputError(
                    f"{self.address}: its rows are loaded whole, with batch_size, seed, shuffle, a number of epochs "
                    "and start. Leave out the other arguments."
                )
            pad_id = self.manifest.tokenizer.pad_id
            rows = Loader(self.examples(split), pad_id, batch_size, seed, shuffle, epochs, start)
            if self.manifest.layout == EXAMPLES:
                return rows
            collator = DecisionCollator(pad_id, shuffle, seed)
            return DecisionLoader(self.decisions(split), collator, batch_size, range(start, start + len(rows)))
        if start < 0 or (start and state is not None):
            raise InputError("Give either a `start` of 0 or more, or a `state`.")
        blocks = BlockLoader(
            self.tokens(split),
            self.corpora(split),
            f"{self.name}@{self.version} {split}",
            self.manifest.tokenizer.context if context is None else context,
            *(batch_size, seed, shuffle, epochs, rank, world_size, worker, workers),
            position=start * batch_size * world_size,
        )
        return blocks if state is None else blocks.resumed(state)

    def corpora(self, split: str) -> list[Corpus]:
        """The whole stream; or, for train where the recipe has weights, the part from each of its sources."""
        sources = self.manifest.sources
        if split != "train" or not any(one.weight for one in sources):
            return [Corpus("the split", 0, self.manifest.tokens[split])]
        corpora, start = [], 0
        for first, *rest in (list(files) for _, files in groupby(sources, lambda one: one.number)):
            tokens = sum(one.tokens[split] for one in (first, *rest))
            if tokens or first.weight:
                corpora.append(Corpus(first.name, start, tokens, first.weight or 1.0))
            start += tokens
        return corpora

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
        """The splits that have rows, each row with its `input_ids`, and its `labels` where only some are targets."""
        import datasets

        splits = (split for split in SPLITS if self.manifest.rows[split])
        tables = {split: pa.concat_tables(self.with_ids(split)) for split in splits}
        return datasets.DatasetDict(
            {split: datasets.Dataset(table, fingerprint=f"{self.version}-{split}") for split, table in tables.items()}
        )

    def with_ids(self, split: str) -> Iterator[pa.Table]:
        """A split's rows, a file at a time, with `input_ids`; and with `labels`, where only some are to be written.

        A row of several sequences stands once for each.
        """
        for rows, tokens in zip(self.paths("rows", _fate(split)), self.paths("tokens", split), strict=True):
            table, ids = pq.ParquetFile(rows).read(), np.load(tokens).astype(np.int32)
            examples = Examples(ids, table)
            if SEQUENCES in table.column_names:
                table = table.drop_columns([SEQUENCES, "token_count", "targets"]).take(examples.rows)
            table = table.append_column(
                "input_ids", pa.ListArray.from_arrays(offsets_from_lengths(examples.lengths), ids)
            )
            if self.manifest.layout == EXAMPLES:
                labels = [examples[row].labels() for row in range(len(table))]
                table = table.append_column("labels", pa.array(labels, pa.list_(pa.int64())))
            yield table

    def paths(self, role: str, label: str | None = None) -> list[Path]:
        return map_in_threads(self.path, self.manifest.stored(role, label))

    def path(self, file: StoredFile) -> Path:
        """Where a file of the manifest lies. Raises if it is not the file that was published."""
        if file not in self._checked:
            try:
                verified_path(stored_at(self.home, file), file.sha256)
            except DamagedFileError as damage:
                raise DamagedFileError(f"{damage} {REPAIR}") from None
            self._checked.add(file)
        return self.folder / file.path

    def verify(self) -> list[str]:
        """One sentence for each file that is missing or damaged."""
        return [
            fault for fault in map_in_threads(lambda file: check_file(self.home, file), self.manifest.files) if fault
        ]

    def _table(self, role: str, label: str | None = None, columns: Sequence[str] | None = None) -> pa.Table:
        return pa.concat_tables(pq.ParquetFile(path).read(columns) for path in self.paths(role, label))


def _fate(split: str) -> str:
    if split not in FATES:
        raise InputError(f'There is no split "{split}". {suggest(split, FATES)}')
    return split
