"""The rules with which C4 was cleaned, from section 2.2 of Raffel et al., "Exploring the Limits of Transfer Learning".

Some rules remove lines, and the others judge a document by the lines that are left. The paper's list of offensive
words is not used.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Flags
from goldline.cleaning.lines import Lines, match
from goldline.cleaning.segments import Measures
from goldline.schemas.cleaning import C4Rules

LINE_RULES = {
    "max_word_length": "has a very long word",
    "sentence_ends": "doesn't end a sentence",
    "min_line_words": "has too few words",
    "javascript": "mentions JavaScript",
    "policy_notices": "is a notice about cookies, privacy or terms of use",
}
"""What each rule that removes lines says about such a line."""

_CITATION = r"\[(\d+|edit|citation needed)\]"
_LINE_ENDS_SENTENCE = r"""([^.]\.{1,2}|[!?"'”’»])$"""
_SENTENCE_END = r"""[.!?]["'”’)]*\s+\S"""
_POLICY_NOTICE = r"(?i)terms of use|(privacy|cookie) policy|use(s| of)? cookies"


@dataclass(frozen=True)
class C4Result:
    """What the rules found in a batch of documents."""

    lines: Lines
    removed_by_rule: dict[str, Flags]
    """The lines that each rule is the first to remove."""
    texts: pa.Array
    """The documents without those lines, and without citation marks."""
    has_citations: Flags
    sentence_counts: Measures
    """How many sentences are left in each document."""


def apply_c4(documents: pa.Array, rules: C4Rules) -> C4Result:
    """Remove the lines that break a rule, and count the sentences in the others."""
    lines = Lines(documents)
    texts = lines.texts
    is_cited = match(texts, _CITATION) if rules.citations else np.zeros(len(texts), bool)
    if is_cited.any():
        texts = pc.replace_substring_regex(texts, _CITATION, "")
    trimmed = pc.utf8_trim_whitespace(texts)

    is_left = ~lines.is_blank
    removed_by_rule = {}
    for key, breaks_rule in _find_broken_line_rules(trimmed, rules).items():
        removed_by_rule[key] = breaks_rule & is_left
        is_left &= ~breaks_rule
    sentences = 1 + np.asarray(pc.count_substring_regex(trimmed.filter(is_left), _SENTENCE_END))
    sentence_counts = np.bincount(lines.documents[is_left], sentences, minlength=len(documents))

    is_removed = ~is_left & ~lines.is_blank
    has_citations = lines.count_by_document(is_cited & is_left) > 0
    is_changed = has_citations | (lines.count_by_document(is_removed) > 0)
    cleaned = pc.if_else(is_changed, lines.join_without(is_removed, texts), documents.cast(pa.string()))
    return C4Result(lines, removed_by_rule, cleaned, has_citations, sentence_counts.astype(np.float64))


def _find_broken_line_rules(lines: pa.Array, rules: C4Rules) -> dict[str, Flags]:
    broken = {}
    if rules.max_word_length:
        words = pc.utf8_split_whitespace(
            pc.if_else(pc.greater(pc.binary_length(lines), rules.max_word_length), lines, "")
        )
        is_too_long = pc.greater(pc.utf8_length(words.flatten()), rules.max_word_length)
        broken["max_word_length"] = np.zeros(len(lines), bool)
        broken["max_word_length"][pc.list_parent_indices(words).filter(is_too_long).to_numpy()] = True
    if rules.sentence_ends:
        broken["sentence_ends"] = ~match(lines, _LINE_ENDS_SENTENCE)
    if rules.min_line_words:
        first_words = pc.utf8_split_whitespace(lines, max_splits=rules.min_line_words)
        broken["min_line_words"] = np.asarray(pc.list_value_length(first_words)) < rules.min_line_words
    if rules.javascript:
        broken["javascript"] = match(lines, "(?i)javascript")
    if rules.policy_notices:
        broken["policy_notices"] = match(lines, _POLICY_NOTICE)
    return broken
