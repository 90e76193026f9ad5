"""Compare a block of candidate pairs whose texts fit in memory together."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa

from goldline.arrays import Indices
from goldline.engine import marks
from goldline.matching.compare import ComparedTexts
from goldline.matching.passages import HeldOutText

ENOUGH_MATCHES = 8
"""A row is dropped in favour of one kept row, so its other candidates are skipped once it has this many matches."""
_PREFILTER_PAIRS_PER_ROW = 8
"""With fewer pairs than this for each row, comparing them all is quicker than first ruling some out."""


class MatchType(IntEnum):
    """How a later row matches an earlier one, in order of precedence."""

    SIMILAR = 0
    CONTAINS = 1
    WITHIN = 2


@dataclass(frozen=True)
class _Match:
    pair: int
    """The position of the pair in its block."""
    match_type: MatchType
    measure: float
    """The Jaccard similarity, or the share of one text that is within the other."""


class PairBlock:
    """Candidate pairs and their texts. A later row's pairs are consecutive, and sorted by the earlier row's rank."""

    def __init__(self, pairs: pa.Table, rows: pa.Table, match_counts: Indices) -> None:
        """Take pairs of a `later` and an `earlier` row number, and the rows with those `number`s, in order.

        `match_counts` has the matches that each row has so far, and is kept up to date. One leak counts as enough.
        """
        self._pairs, self._rows, self._match_counts = pairs, rows, match_counts
        self._numbers = pairs["later"].to_numpy()
        self._later = np.searchsorted(rows["number"].to_numpy(), self._numbers)
        self._earlier = np.searchsorted(rows["number"].to_numpy(), pairs["earlier"].to_numpy())
        self._is_containment, self._is_leak = pairs["is_containment"].to_numpy(), pairs["is_leak"].to_numpy()
        self._texts = ComparedTexts(rows["text"].to_pylist())

    def find_matches(self, threshold: float | None) -> pa.Table:
        """Return the `later` and `earlier` row of the pairs that match, with the `match_type` and its `measure`."""
        matches = self._find_similar(threshold) if threshold else []
        matches += self._find_contained(matches)
        matched = self._pairs.take(np.array([match.pair for match in matches], np.int64))
        match_types = np.array([match.match_type for match in matches], np.int8)
        measures = np.array([match.measure for match in matches], np.float64)
        return marks.with_columns(matched.select(["later", "earlier"]), match_type=match_types, measure=measures)

    def _find_similar(self, threshold: float) -> list[_Match]:
        """Compare each row with its first few candidates, and with twice as many each time that it needs more."""
        pending = np.flatnonzero(~self._is_containment)
        if len(pending) > _PREFILTER_PAIRS_PER_ROW * len(self._rows):
            pending = pending[self._texts.max_jaccard(self._later[pending], self._earlier[pending]) >= threshold]
        # `positions` numbers the candidates of each later row from 0.
        starts = np.flatnonzero(np.diff(self._later[pending], prepend=-1))
        positions = np.arange(len(pending)) - np.repeat(starts, np.diff(starts, append=len(pending)))
        matches = []
        limit = ENOUGH_MATCHES
        while len(pending):
            pairs = pending[positions < limit]
            similarities = self._texts.jaccard(self._later[pairs], self._earlier[pairs])
            is_similar = similarities >= threshold
            for pair, similarity in zip(pairs[is_similar].tolist(), similarities[is_similar].tolist(), strict=True):
                if not self._differ_only_in_signs(pair):
                    matches.append(_Match(pair, MatchType.SIMILAR, similarity))
                    self._match_counts[self._numbers[pair]] += ENOUGH_MATCHES if self._is_leak[pair] else 1
            is_pending = (positions >= limit) & (self._match_counts[self._numbers[pending]] < ENOUGH_MATCHES)
            pending, positions, limit = pending[is_pending], positions[is_pending], 2 * limit
        return matches

    def _find_contained(self, similar: list[_Match]) -> list[_Match]:
        """Find each row's first match by containment, unless a similar row comes before it."""
        first_matches = {self._later[match.pair]: match.pair for match in reversed(similar)}
        held_out: dict[int, HeldOutText] = {}
        matches = []
        for pair in np.flatnonzero(self._is_containment).tolist():
            later, earlier = self._later[pair], self._earlier[pair]
            if first_matches.get(later, pair) < pair:
                continue
            if earlier not in held_out:
                held_out[earlier] = self._prepare_held_out(earlier)
            containment = held_out[earlier].measure_containment(self._texts.passages(later))
            if containment and not self._differ_only_in_signs(pair):
                match_type = MatchType.CONTAINS if containment.of_held_out else MatchType.WITHIN
                matches.append(_Match(pair, match_type, containment.share))
                first_matches[later] = pair
                self._match_counts[self._numbers[pair]] += ENOUGH_MATCHES
        return matches

    def _prepare_held_out(self, position: int) -> HeldOutText:
        boilerplate = self._rows["boilerplate"][position].values.to_numpy()
        return HeldOutText(
            self._texts.passages(position), boilerplate, self._rows["is_widely_copied"][position].as_py()
        )

    def _differ_only_in_signs(self, pair: int) -> bool:
        return self._texts.differ_only_in_signs(self._later[pair], self._earlier[pair])
