"""The `repeated_lines` step: remove the lines that many documents share, such as menus and footers.

A shuffle counts in how many different documents each line occurs. Copies of one document count once, so that they are
left whole for the deduplicate stage.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from goldline.arrays import Hashes, TextBuffer
from goldline.cleaning.lines import Lines, match
from goldline.engine import marks
from goldline.engine.executor import Executor
from goldline.engine.shards import Shard, write_table
from goldline.engine.shuffle import Outbox, Partition, Shuffle, ShuffleStep, concat_received, read_received
from goldline.engine.work import CachedFile
from goldline.errors import format_count
from goldline.schemas.manifest import Json
from goldline.tasks.clean.editor import RuleLabel, ShardEditor
from goldline.tasks.clean.prose import iter_document_batches
from goldline.tasks.clean.step import Step

_REPEATED_FILE = "repeated.arrow"
_BATCH_BYTES = 16 << 20


@dataclass(frozen=True)
class RepeatedLinesStep(Step):
    """Removes each line that occurs in at least `min_documents` documents, from all of them."""

    min_documents: int
    repeated: Sequence[CachedFile] = ()
    """The files with the hashes of those lines, once `prepare` has found them."""
    name = "repeated_lines"

    def settings(self) -> Json:
        found = {"lines": [file.digest for file in self.repeated]} if self.repeated else {}
        return {"min_documents": self.min_documents, **found}

    def prepare(self, shards: Sequence[Shard], executor: Executor) -> Step:
        shuffle = Shuffle(shards, executor)
        results = shuffle.run(_FindRepeatedLines(self.min_documents), shuffle.run(_SendLineHashes()))
        return replace(self, repeated=[outputs[_REPEATED_FILE] for outputs in results])

    def apply(self, editor: ShardEditor) -> None:
        repeated = np.concatenate([np.empty(0, np.uint64), *(table["hash"] for table in read_received(self.repeated))])
        rule = RuleLabel("min_documents", f"A line is removed if {self.min_documents:,} or more documents have it")
        for indices, texts in list(iter_document_batches(editor, _BATCH_BYTES)):
            lines = Lines(texts)
            is_removed = pc.is_in(_hash_texts(lines.trimmed), pa.array(repeated)).to_numpy(zero_copy_only=False)
            removed_counts = lines.count_by_document(is_removed)
            is_emptied = removed_counts == lines.count_by_document(~lines.is_blank)
            detail = f"Each of its lines occurs in {self.min_documents:,} or more documents."
            editor.drop(rule, "repeated-lines", dict.fromkeys(indices[is_emptied].tolist(), detail))

            is_changed = (removed_counts > 0) & ~is_emptied
            editor.set_cells("text", indices[is_changed], lines.join_without(is_removed).filter(is_changed))
            details = {
                int(indices[number]): f"{format_count(removed_counts[number], 'line')} that many documents have."
                for number in np.flatnonzero(is_changed)
            }
            editor.note("lines-removed", details)
            editor.count_changes(rule, details)


class _SendLineHashes(ShuffleStep):
    """Send a hash of each line that has a letter, with a hash of its document."""

    name = "line-hashes"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        with Outbox(folder) as outbox:
            for shard in partition.shards:
                rows = shard.read(["text", "reason"])
                for batch in TextBuffer.of(rows["text"].filter(marks.is_kept(rows))).batches(_BATCH_BYTES):
                    lines = Lines(batch.array())
                    # A line without a letter, such as `}` or `---`, is a part of a document's structure.
                    has_letter = match(lines.trimmed, r"\p{L}")
                    hashes = _hash_texts(lines.trimmed.filter(has_letter))
                    documents = _hash_texts(batch.array())[lines.documents[has_letter]]
                    table = pa.table({"hash": hashes, "document": documents})
                    outbox.send(table, partition.partitions_for_hashes(hashes))


@dataclass(frozen=True)
class _FindRepeatedLines(ShuffleStep):
    """Write the hashes of the lines that occur in enough different documents."""

    min_documents: int
    name = "repeated-lines"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        entries = concat_received(received)
        # Sorting the hashes alone rules out most lines, in a fraction of the memory that grouping them would take.
        hashes, distance = np.sort(entries["hash"].to_numpy()), self.min_documents - 1
        frequent = np.unique(hashes[distance:][hashes[distance:] == hashes[:-distance]])
        candidates = entries.filter(pc.is_in(entries["hash"], pa.array(frequent)))
        counts = candidates.group_by("hash", use_threads=False).aggregate([("document", "count_distinct")])
        repeated = counts.filter(pc.greater_equal(counts["document_count_distinct"], self.min_documents))
        write_table(repeated.select(["hash"]).sort_by("hash"), folder / _REPEATED_FILE)


def _hash_texts(texts: pa.Array) -> Hashes:
    return np.fromiter(map(xxh3_64_intdigest, texts.cast(pa.large_binary()).to_pylist()), np.uint64, len(texts))
