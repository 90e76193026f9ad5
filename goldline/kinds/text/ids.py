"""Documents as token ids: reading ready ones, and putting the start and end tokens around them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Flags, contiguous, offsets_from_lengths
from goldline.engine import marks
from goldline.loaders.tokens import token_dtype
from goldline.tokenizing.documents import DocumentTokenizer

WELL_FORMED = r"^\s*\[\s*(\d{1,9}\s*(,\s*\d{1,9}\s*)*)?\]\s*$"


def parse(cells: pa.Array | pa.ChunkedArray) -> pa.ListArray:
    """From JSON text that is `WELL_FORMED`. A null gives an empty list."""
    inner = pc.ascii_trim(contiguous(cells), "[] \t\r\n\f")
    lists = pc.split_pattern(pc.if_else(pc.equal(inner, ""), None, inner), ",")
    offsets = offsets_from_lengths(pc.list_value_length(lists).fill_null(0).to_numpy())
    return pa.ListArray.from_arrays(offsets, pc.ascii_trim_whitespace(lists.flatten()).cast(pa.uint32()))


def decode_ready(rows: pa.Table, documents: DocumentTokenizer) -> pa.Table:
    """Give each row that has only ids their text, so that it is filtered and matched like any other."""
    both = pc.and_(pc.is_valid(rows["text"]), pc.is_valid(rows["input_ids"]))
    both = pc.and_kleene(both, pc.not_equal(rows["text"], ""))
    ready = contiguous(pc.if_else(pc.and_not(marks.is_kept(rows), both), rows["input_ids"], None))
    lists = parse(ready)
    ids, owners = lists.flatten().to_numpy(), pc.list_parent_indices(lists).to_numpy()
    beyond = np.flatnonzero(ids >= documents.size)
    strays = dict(zip(owners[beyond].tolist(), ids[beyond].tolist(), strict=True))
    details = {
        row: f"it has the id {n:,}, and the tokenizer's end at {documents.size - 1:,}" for row, n in strays.items()
    }
    rows = marks.drop(rows, "filter", "invalid", marks.sparse_details(len(rows), details))
    ready = contiguous(pc.if_else(marks.is_kept(rows), ready, None))
    texts = pc.if_else(ready.is_valid(), pa.array(documents.decode(parse(ready)), pa.string()), rows["text"])
    return marks.with_columns(rows, text=texts, ready=ready.is_valid())


def framed(lists: pa.ListArray, wanted: Flags, given: Flags, documents: DocumentTokenizer) -> pa.ListArray:
    """Each wanted list with the start and end tokens. A `given` one may have them already."""
    ids, offsets = lists.flatten().to_numpy(), offsets_from_lengths(pc.list_value_length(lists).to_numpy())
    filled = np.flatnonzero(given & (offsets[1:] > offsets[:-1]))
    opens, closes = wanted & (documents.start is not None), wanted.copy()
    opens[filled] &= ids[offsets[filled]] != documents.start
    closes[filled] &= ids[offsets[filled + 1] - 1] != documents.end
    offsets = offsets + offsets_from_lengths(opens.astype(np.int64) + closes)
    stream, inner = np.empty(offsets[-1], token_dtype(documents.size)), np.ones(offsets[-1], bool)
    for locations, token in ((offsets[:-1][opens], documents.start), (offsets[1:][closes] - 1, documents.end)):
        stream[locations], inner[locations] = token or 0, False
    stream[inner] = ids.astype(stream.dtype)
    return pa.ListArray.from_arrays(offsets, stream)


def with_ready(lists: pa.ListArray, ready: pa.Array) -> pa.ListArray:
    """`lists`, but for the rows that have ready ids."""
    return lists if ready.null_count == len(ready) else pc.if_else(ready.is_valid(), parse(ready), lists)
