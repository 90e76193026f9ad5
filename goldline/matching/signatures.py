"""Compute all the small values by which texts are matched, in one pass that folds each text and splits it only once."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import TextBuffer, contiguous
from goldline.matching import exact, passages, sketches
from goldline.matching.words import Words


@dataclass(frozen=True)
class Signatures:
    """Each array has one value for each text, and is None if it wasn't asked for."""

    digests: pa.Array
    """Equal for texts that `fold` makes equal, and null for a null text."""
    copy_digests: pa.Array
    """The same for `fold_document`."""
    sketches: pa.Array | None
    coarse_digests: pa.Array | None
    fingerprints: pa.Array | None


def compute_signatures(texts: pa.Array | pa.ChunkedArray, *, near: bool, broad_leaks: bool) -> Signatures:
    """Return the texts' digests, with sketches if `near`, and with coarse digests and fingerprints if `broad_leaks`."""
    digests, copy_digests, coarse_digests, text_sketches, fingerprints = [], [], [], [], []
    for batch in TextBuffer.of(texts).batches(exact.BATCH_BYTES):
        folded = exact.fold_texts(batch)
        digests.append(exact.digests(folded.array()))
        copy_digests.append(exact.copy_digests(batch, folded, digests[-1]))
        if near or broad_leaks:
            ngrams = Words.of(folded).ngrams(sketches.NGRAM_SIZE)
        if near:
            text_sketches.append(sketches.compute_sketches(ngrams, len(batch)))
        if broad_leaks:
            coarse_digests.append(exact.coarse_digests(folded))
            fingerprints.append(passages.compute_fingerprints(ngrams, len(batch)).array())
    has_text = contiguous(texts).is_valid()
    return Signatures(
        digests=pc.if_else(has_text, pa.concat_arrays(digests), None),
        copy_digests=pc.if_else(has_text, pa.concat_arrays(copy_digests), None),
        sketches=pa.concat_arrays(text_sketches) if near else None,
        coarse_digests=pc.if_else(has_text, pa.concat_arrays(coarse_digests), None) if broad_leaks else None,
        fingerprints=pa.concat_arrays(fingerprints) if broad_leaks else None,
    )
