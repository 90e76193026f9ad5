"""`Dataset`, the class through which one published version is read.

This module needs only pyarrow, numpy and tokenizers, so it works on a machine that is set up just for training.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from tokenizers import Tokenizer

from goldline.arrays import Indices, offsets_from_lengths
from goldline.errors import InputError, suggest
from goldline.loaders.blocks import BlockLoader, corpora_of
from goldline.loaders.decisions import DecisionCollator, DecisionLoader, DecisionSequences
from goldline.loaders.examples import ExampleLoader
from goldline.loaders.mixing import SourceMix
from goldline.loaders.pairs import PairLoader, Pairs
from goldline.loaders.tokens import Examples, TokenStream, token_dtype
from goldline.locations.bucket import map_in_threads
from goldline.locations.checked import DamagedFileError, verified_path
from goldline.schemas.cleaning_summary import StepSummary, parse_cleaning
from goldline.schemas.decisions import MARKERS
from goldline.schemas.manifest import EXAMPLES, FATES, SPLITS, STREAM, Manifest, StoredFile
from goldline.schemas.provenance import Provenance
from goldline.schemas.tables import REJECTED, REJECTED_TYPE, SEQUENCES
from goldline.store.layout import PROVENANCE_FOLDER, DatasetFolder, parse_address
from goldline.store.notebook import render_summary
from goldline.store.tokenizer_files import make_config_generic
from goldline.store.upload import check_file, file_location

if TYPE_CHECKING:
    import datasets

REPAIR_ADVICE = "Copy the dataset again, or build it again."


class Dataset:
    """One published version of a dataset: its rows, tokens, ledger, findings and tokenizer.

    Opening a dataset reads only its manifest. Every other file is downloaded, if it is in a bucket, and checked
    against its checksum when it is first used.
    """

    def __init__(self, home: DatasetFolder, manifest: Manifest) -> None:
        self.home = home
        """The folder `STORE/NAME`, which all the dataset's versions share."""
        self.manifest = manifest
        self._verified_files: set[StoredFile] = set()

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
        """The address `STORE/NAME@VERSION`, which always opens this same version."""
        return f"{self.home}@{self.version}"

    @property
    def folder(self) -> Path:
        """The dataset's local folder. For a dataset in a bucket, this is where its files are cached."""
        return self.home.location.local

    def __repr__(self) -> str:
        return f"Dataset({self.address!r})"

    def _repr_html_(self) -> str:
        """Return the summary that Jupyter and other notebooks show for a dataset."""
        return render_summary(self.manifest, self.warnings)

    def rows(self, split: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Return the rows of `train`, `validation` or `test`, or the `dropped` rows, in the order they were read."""
        _check_fate(split)
        return self._read_table("rows", split, columns)

    def ledger(self) -> pa.Table:
        """Return the ledger, which says for each input record which split it went to, or why it was dropped."""
        return self._read_table("ledger")

    def findings(self) -> pa.Table:
        """Return the problems that the gold audit found, one in each row."""
        return self._read_table("findings")

    def cleaning(self) -> list[StepSummary]:
        """Return what each of the recipe's cleaning steps did: its counts, examples and measures."""
        return [step for path in self.paths("cleaning") for step in parse_cleaning(path.read_bytes())]

    def provenance(self) -> Provenance | None:
        """Return where the data came from, or None for a version that was built before this was recorded."""
        location = self.home.version_file(PROVENANCE_FOLDER, self.version)
        content = location.read()
        return Provenance.from_json(content.data, str(location)) if content else None

    @property
    def warnings(self) -> list[str]:
        """What the version's build warned about, such as files that it skipped."""
        provenance = self.provenance()
        return provenance.warnings if provenance else []

    def tokens(self, split: str) -> TokenStream:
        """Return the token ids of all the rows of a split, as one memory-mapped array."""
        _check_fate(split)
        return TokenStream(self.paths("tokens", split), token_dtype(self.manifest.tokenizer.vocab_size))

    def offsets(self, split: str) -> Indices:
        """Return the document index of a split: row n is `tokens[offsets[n] : offsets[n + 1]]`."""
        return offsets_from_lengths(self.rows(split, ["token_count"]).column(0).to_numpy())

    def examples(self, split: str) -> Examples:
        """Return the training sequences of a split, each with its token ids and target spans."""
        _check_fate(split)
        columns = ["token_count", "targets"]
        if SEQUENCES in pq.read_schema(self.paths("rows", split)[0]).names:
            columns.append(SEQUENCES)
        return Examples(self.tokens(split), self.rows(split, columns))

    def pairs(self, split: str) -> Pairs:
        """Return the rows of a split that are preference pairs, each with its chosen and its rejected sequences."""
        _check_fate(split)
        return Pairs(self.examples(split), pa.chunked_array(self._read_rejected(split), REJECTED_TYPE))

    def count_pairs(self, split: str) -> int:
        """Count the rows of a split that are preference pairs."""
        return sum(len(column) - column.null_count for column in self._read_rejected(split))

    def decisions(self, split: str) -> DecisionSequences:
        """Return the sequences of a split of a `decisions` dataset, each with its questions."""
        settings = self.settings("decisions")
        return DecisionSequences(
            self.examples(split),
            self.rows(split, ["questions", "gold"]),
            marker_ids=self.tokenizer().encode("".join(MARKERS), add_special_tokens=False).ids,
            slots=settings["slots"],
            max_questions=settings["max_questions"],
        )

    def mix(self, split: str, rows: Indices) -> SourceMix | None:
        """Return the weighted order of some examples, given the index of each one's row, or None without weights.

        Weights apply only to the train split.
        """
        if split != "train" or not self.manifest.source_weights:
            return None
        files = self.manifest.sources
        file_indices = pc.index_in(self.rows(split, ["source"]).column(0), pa.array([file.name for file in files]))
        source_numbers = np.array([file.number for file in files])[file_indices.to_numpy()]
        return SourceMix(source_numbers[rows], self.manifest.source_weights)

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
        pairs: bool = False,
    ) -> ExampleLoader | BlockLoader | DecisionLoader | PairLoader:
        """Return an iterable over the numpy batches of a split, skipping the first `start` batches.

        A `text` dataset gives `(x, y)` blocks of `context` tokens, and the other kinds give padded rows.
        `epochs=None` and the arguments from `context` on are for `text` only; `BlockLoader` describes them. With
        `pairs`, a batch holds both sides of some preference pairs, as `collate_pairs` describes.
        """
        if split not in SPLITS:
            raise InputError(f'There is no split "{split}" to load. {suggest(split, SPLITS)}')
        if pairs and not self.count_pairs(split):
            raise InputError(f"{self.address}: the {split} split has no preference pairs. Leave out `pairs`.")

        if self.manifest.layout != STREAM:
            has_block_options = (context, rank, world_size, worker, workers, state) != (None, 0, 1, 0, 1, None)
            if epochs is None or has_block_options:
                raise InputError(
                    f"{self.address}: this dataset is loaded as whole rows, so its loader takes only batch_size, "
                    "seed, shuffle, a number of epochs, start and pairs. Leave out the other arguments."
                )
            pad_id = self.manifest.tokenizer.pad_id
            if pairs:
                split_pairs = self.pairs(split)
                mix = self.mix(split, split_pairs.rows)
                return PairLoader(split_pairs, pad_id, batch_size, seed if shuffle else None, epochs, start, mix)
            examples = self.examples(split)
            mix = self.mix(split, examples.rows)
            example_loader = ExampleLoader(examples, pad_id, batch_size, seed, shuffle, epochs, start, mix)
            if self.manifest.layout == EXAMPLES:
                return example_loader
            steps = range(start, start + len(example_loader))
            collator = DecisionCollator(pad_id, shuffle, seed)
            return DecisionLoader(self.decisions(split), collator, batch_size, steps, mix)

        if start < 0 or (start and state is not None):
            raise InputError("Give either a `start` of 0 or more, or a `state`.")
        block_loader = BlockLoader(
            stream=self.tokens(split),
            corpora=corpora_of(self.manifest, split),
            data_name=f"{self.name}@{self.version} {split}",
            context=self.manifest.tokenizer.context if context is None else context,
            batch_size=batch_size,
            seed=seed,
            shuffle=shuffle,
            epochs=epochs,
            rank=rank,
            world_size=world_size,
            worker=worker,
            workers=workers,
            position=start * batch_size * world_size,
        )
        return block_loader if state is None else block_loader.resume(state)

    def tokenizer(self) -> Tokenizer:
        """Load the tokenizer that the dataset was tokenized with."""
        tokenizer: Tokenizer = Tokenizer.from_file(str(self.paths("tokenizer", "tokenizer.json")[0]))
        return tokenizer

    def tokenizer_files(self) -> dict[str, str]:
        """Return the text of each of the tokenizer's files, by file name."""
        return {file.label: self.path(file).read_bytes().decode() for file in self.manifest.find_files("tokenizer")}

    def save_tokenizer(self, folder: str | Path) -> None:
        """Write the tokenizer and its chat template into a folder that transformers can load."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for file in self.manifest.find_files("tokenizer"):
            shutil.copyfile(self.path(file), folder / Path(file.label).name)
        make_config_generic(folder)

    def settings(self, section: str) -> dict[str, Any]:
        """Return one section, such as `sql`, of the recipe that the dataset was built with; empty if it has none."""
        settings = self.manifest.settings.get(section)
        return dict(settings) if isinstance(settings, Mapping) else {}

    def to_datasets(self) -> datasets.DatasetDict:
        """Return the non-empty splits as Hugging Face datasets, with the columns that `rows_with_ids` adds."""
        import datasets

        splits = {}
        for split in SPLITS:
            if self.manifest.rows[split]:
                table = pa.concat_tables(self.rows_with_ids(split))
                splits[split] = datasets.Dataset(table, fingerprint=f"{self.version}-{split}")
        return datasets.DatasetDict(splits)

    def rows_with_ids(self, split: str) -> Iterator[pa.Table]:
        """Yield the rows of a split, one stored file at a time, with an `input_ids` column added.

        Kinds that have a loss mask also get `labels`. A row that has several sequences is repeated for each.
        """
        _check_fate(split)
        for rows_path, tokens_path in zip(self.paths("rows", split), self.paths("tokens", split), strict=True):
            table = pq.ParquetFile(rows_path).read()
            ids = np.load(tokens_path).astype(np.int32)
            examples = Examples(ids, table)
            if SEQUENCES in table.column_names:
                table = table.drop_columns([SEQUENCES, "token_count", "targets"]).take(examples.rows)
            input_ids = pa.ListArray.from_arrays(offsets_from_lengths(examples.lengths), ids)
            table = table.append_column("input_ids", input_ids)
            if self.manifest.layout == EXAMPLES:
                labels = [examples[index].labels() for index in range(len(table))]
                table = table.append_column("labels", pa.array(labels, pa.list_(pa.int64())))
            yield table

    def paths(self, role: str, label: str | None = None) -> list[Path]:
        """Return the verified local paths of the files that have this role and, if one is given, this label."""
        return map_in_threads(self.path, self.manifest.find_files(role, label))

    def path(self, file: StoredFile) -> Path:
        """Return the local path of one file. Raises `DamagedFileError` if it is missing or fails its checksum."""
        if file not in self._verified_files:
            try:
                verified_path(file_location(self.home, file), file.sha256)
            except DamagedFileError as error:
                raise DamagedFileError(f"{error} {REPAIR_ADVICE}") from None
            self._verified_files.add(file)
        return self.folder / file.path

    def verify(self) -> list[str]:
        """Check every file's checksum, and return one sentence for each file that is missing or damaged."""
        problems = map_in_threads(partial(check_file, self.home), self.manifest.files)
        try:
            self.provenance()
        except InputError as error:
            problems.append(str(error))
        return [problem for problem in problems if problem]

    def _read_rejected(self, split: str) -> Iterator[pa.Array]:
        """Yield each file's `REJECTED` column, if the dataset has it. A user's column of that name is not a list."""
        for path in self.paths("rows", split):
            file = pq.ParquetFile(path)
            if REJECTED in file.schema_arrow.names and pa.types.is_list(file.schema_arrow.field(REJECTED).type):
                yield from file.read([REJECTED]).column(0).cast(REJECTED_TYPE).chunks

    def _read_table(self, role: str, label: str | None = None, columns: Sequence[str] | None = None) -> pa.Table:
        return pa.concat_tables(pq.ParquetFile(path).read(columns) for path in self.paths(role, label))


def _check_fate(split: str) -> None:
    """Raise unless this is the name of a split, or `dropped`."""
    if split not in FATES:
        raise InputError(f'There is no split "{split}". {suggest(split, FATES)}')
