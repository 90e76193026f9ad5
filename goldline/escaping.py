"""Make users' text safe to show, so that it stays text on a terminal and in Markdown."""

import re
from collections.abc import Iterable, Sequence

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>#|~!&$]")


def escape_control_characters(text: str) -> str:
    r"""Write each control character except newline and tab as an escape, such as `\x1b`.

    Printed as they are, these characters can change a terminal's colours or title, or overwrite earlier output.
    Unicode's bidirectional embeddings, overrides and isolates count too, since they reorder the text after them.
    """
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def escape_markdown(text: str) -> str:
    """Return the text on one line, with everything escaped that Markdown would read as formatting, a link or HTML."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escape_control_characters(" ".join(text.split())))


def format_markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str | int]]) -> str:
    """Return a Markdown table in which every cell stays text."""
    lines = [list(map(escape_markdown, headings)), ["---"] * len(headings)]
    lines += [[f"{cell:,}" if isinstance(cell, int) else escape_markdown(cell) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
