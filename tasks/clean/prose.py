"""Find the natural-language text in rows, for the built-in steps. In a chat, it is inside the JSON of a field."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Indices, TextBuffer, batch_ranges
from goldline.errors import InputError
from goldline.kinds.fields import BLANK_PATTERN
from goldline.schemas.nested import find_leaves
from goldline.sources.readers.json_values import encode_json
from goldline.tasks.clean.editor import ShardEditor


def iter_document_batches(editor: ShardEditor, batch_bytes: int) -> Iterator[tuple[Indices, pa.Array]]:
    """Yield the indices and texts of a `text` dataset's kept rows. Blank ones are left for the filter stage to drop."""
    check_rows_have_text(editor)
    texts = editor.get_column("text")
    is_blank = pc.match_substring_regex(texts, BLANK_PATTERN).fill_null(True).to_numpy(zero_copy_only=False)
    indices = editor.kept[~is_blank[editor.kept]]
    offsets = np.append(0, np.cumsum(np.diff(TextBuffer.of(texts).offsets)[indices]))
    for start, stop in batch_ranges(offsets, batch_bytes):
        yield indices[start:stop], texts.take(indices[start:stop])


def check_rows_have_text(editor: ShardEditor) -> None:
    """Fail if some documents came only as token ids, since a step would pass over them without a word."""
    if not editor.kind.token_ids_field:
        return
    without_text = editor.kept[np.asarray(editor.get_column("text").is_null())[editor.kept]]
    if len(without_text):
        raise InputError(
            f"this step needs text, and {editor.rows['source'][without_text[0]]} has records with only token ids. "
            "Give their text instead, or remove the step."
        )


def parse_json_cell(cell: str) -> object:
    """Return the list or object that a cell holds as JSON, or else the cell itself."""
    if cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def list_sentences(value: object) -> Iterator[str]:
    """Yield the strings within a JSON value, apart from single words such as a role's name."""
    return (leaf for leaf in find_leaves(value) if isinstance(leaf, str) and (" " in leaf or not leaf.isascii()))


def edit_nested_text(cell: str, edit: Callable[[str], str]) -> str:
    """Edit a text, or if it is JSON, each string in it. A string may itself be JSON, as a tool's result often is."""
    value = parse_json_cell(cell)
    if isinstance(value, str):
        return edit(value)
    edited = _edit_strings(value, edit)
    return cell if edited == value else encode_json(edited)


def _edit_strings(value: object, edit: Callable[[str], str]) -> object:
    if isinstance(value, dict):
        return {key: _edit_strings(member, edit) for key, member in value.items()}
    if isinstance(value, list):
        return [_edit_strings(item, edit) for item in value]
    return edit_nested_text(value, edit) if isinstance(value, str) else value
