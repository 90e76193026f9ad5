"""Keys that are equal where texts are the same."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_digest

from goldline.arrays import TextBuffer, booleans, contiguous
from goldline.schemas.folding import fold_characters

BATCH_BYTES = 1 << 19
"""Work on this much text stays in a core's cache."""


def digests(keys: pa.Array | pa.ChunkedArray) -> pa.BinaryArray:
    """16 bytes for each text, and null for null."""
    hashed = b"".join(map(xxh3_128_digest, TextBuffer.of(keys).array().view(pa.large_binary()).to_pylist()))
    array = pa.Array.from_buffers(pa.binary(16), len(keys), [None, pa.py_buffer(hashed)]).cast(pa.binary())
    return pc.if_else(contiguous(keys).is_valid(), array, None) if keys.null_count else array


def fold_texts(texts: TextBuffer) -> TextBuffer:
    """`schemas.folding.fold` of each text, on whole buffers."""
    if texts.data.max(initial=0) >= 0x80:
        texts = _folded_beyond_ascii(texts)
    data = texts.data
    blank = (data - np.uint8(9) < 5) | (data - np.uint8(28) < 5)
    data = data + (data - np.uint8(ord("A")) < 26).view(np.uint8) * np.uint8(32)
    # The bytes that count as blank are none above the space.
    np.maximum(data, blank.view(np.uint8) * np.uint8(32), out=data)
    keep = np.ones(len(data), bool)
    keep[1:] = ~(blank[1:] & blank[:-1])
    filled = np.flatnonzero(np.diff(texts.offsets))
    keep[texts.offsets[filled]] = True
    offsets = np.zeros(len(texts) + 1, np.int64)
    offsets[filled + 1] = np.add.reduceat(keep.view(np.uint8), texts.offsets[filled], dtype=np.uint32)
    left = pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)]).filter(booleans(keep))
    return TextBuffer.of(pc.ascii_trim(TextBuffer(left.to_numpy(), np.cumsum(offsets)).array(), " "))


def _folded_beyond_ascii(texts: TextBuffer) -> TextBuffer:
    """Each distinct run of other characters is folded once, with the one before it, which it may combine with."""
    odd = np.zeros(len(texts.data) + 2, bool)
    odd[1:-1] = texts.data >= 0x80
    odd[1:-2] |= odd[2:-1]
    bounds = np.union1d(np.flatnonzero(odd[1:] != odd[:-1]), texts.offsets)
    pieces, chosen = TextBuffer(texts.data, bounds).array(), booleans(odd[1:][bounds[:-1]])
    runs = pieces.filter(chosen).dictionary_encode()
    done = pa.array([fold_characters(run) for run in runs.dictionary.to_pylist()], pa.large_string())
    result = TextBuffer.of(pc.replace_with_mask(pieces, chosen, done.take(runs.indices)))
    return TextBuffer(result.data, result.offsets[np.searchsorted(bounds, texts.offsets)])
