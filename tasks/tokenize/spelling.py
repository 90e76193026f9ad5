"""Mark the rows whose text the tokenizer can't spell, so that no unknown token or missing character goes unnoticed."""

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import contiguous
from goldline.engine import marks
from goldline.kinds.protocol import Encoded, Kind
from goldline.tokenizing.spelling import SpellingChecker

_CHARACTERS_TO_NAME = 5


def mark_unspellable(encoded: Encoded, kind: Kind, checker: SpellingChecker) -> pa.Table:
    """Note each kept row that the model would learn with a character missing or with an unknown token.

    A train row is dropped instead if its gold must be exact. A held-out row always stays, so that a score covers the
    same rows with any tokenizer.
    """
    rows = encoded.rows
    if checker.spells_everything:
        return rows
    unspellable = dict.fromkeys(_find_unknown_targets(encoded, checker), "one of the words")
    for row, characters in checker.find_unspellable(kind.target_texts(rows)).items():
        named = [f"{character!r} (U+{ord(character):04X})" for character in characters[:_CHARACTERS_TO_NAME]]
        others = len(characters) - len(named)
        unspellable[row] = ", ".join(named) + (f" and {others:,} more" if others else "")
    if not unspellable:
        return rows
    if kind.needs_exact_targets:
        details = {row: f"The tokenizer can't spell {text}." for row, text in unspellable.items()}
        train_details = pc.if_else(pc.equal(rows["split"], "train"), marks.sparse_details(len(rows), details), None)
        rows = marks.drop(rows, "tokenize", "unspellable-gold", train_details)
    notes = {row: f"the tokenizer can't spell {text}." for row, text in unspellable.items()}
    return marks.note(rows, "tokenize", "unspellable", marks.sparse_details(len(rows), notes))


def _find_unknown_targets(encoded: Encoded, checker: SpellingChecker) -> list[int]:
    """Return the rows that have the unknown token as a target. A word can become one though its letters are known."""
    unknown_id = checker.unknown_id
    if unknown_id is None or checker.unknown_is_delimiter:
        return []
    id_lists = contiguous(encoded.ids)
    rows_with_unknown = pc.list_parent_indices(id_lists).filter(pc.equal(id_lists.flatten(), unknown_id)).unique()
    found = []
    for row in rows_with_unknown.to_pylist():
        ids = id_lists[row].values.to_numpy()
        if any(unknown_id in ids[span["start"] : span["stop"]] for span in encoded.rows["targets"][row].as_py()):
            found.append(row)
    return found
