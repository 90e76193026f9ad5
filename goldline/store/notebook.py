"""The HTML summary that a `Dataset` shows in a notebook.

It needs none of the data files, so showing a dataset downloads almost nothing. It sets no text or background colour,
so it follows the notebook's light or dark theme. Styles are inline, because some notebooks remove `<style>` tags.
"""

from collections.abc import Mapping, Sequence
from html import escape
from typing import TypeAlias

from goldline.schemas.findings import MEANINGS
from goldline.schemas.manifest import DROPPED, SPLITS, Manifest, TokenizerSummary
from goldline.schemas.reasons import NOTES, REASONS

MAX_LISTED_SOURCES = 20

_CELL_STYLE = "padding:0.2em 0.8em;border-bottom:1px solid rgba(128,128,128,0.4);overflow-wrap:break-word"

Cell: TypeAlias = str | int


def render_summary(manifest: Manifest, warnings: Sequence[str] = ()) -> str:
    """Return an HTML fragment that describes a version: its splits, drop reasons, notes, sources and tokenizer."""
    sections = [
        f"<p><strong>{escape(manifest.name)}</strong>, version <code>{escape(manifest.version)}</code>, "
        f"kind <code>{escape(manifest.kind)}</code></p>",
        _render_table(["Warnings"], [[warning] for warning in warnings]),
        _render_splits(manifest),
        _render_counts("Dropped because", manifest.reasons, {**MEANINGS, **REASONS}),
        _render_counts("Kept with a note", manifest.notes, NOTES),
        _render_sources(manifest),
        f"<p>{escape(_describe_tokenizer(manifest.tokenizer))}</p>",
    ]
    return f'<div class="goldline-dataset">{"".join(sections)}</div>'


def _render_splits(manifest: Manifest) -> str:
    rows: list[list[Cell]] = [[split, manifest.rows[split], manifest.tokens[split]] for split in SPLITS]
    rows.append([DROPPED, manifest.rows[DROPPED], ""])
    return _render_table(["Split", "Rows", "Tokens"], rows)


def _render_counts(heading: str, counts: Mapping[str, int], meanings: Mapping[str, str]) -> str:
    """Render drop reasons or notes, the most frequent first. A name that `meanings` lacks is shown without one."""
    names = sorted(counts, key=lambda name: (-counts[name], name))
    return _render_table([heading, "Rows", "Meaning"], [[name, counts[name], meanings.get(name, "")] for name in names])


def _render_sources(manifest: Manifest) -> str:
    """Render the first input files, and add up the rest in one row, since a corpus can have thousands."""
    listed, rest = manifest.sources[:MAX_LISTED_SOURCES], manifest.sources[MAX_LISTED_SOURCES:]
    rows: list[list[Cell]] = [[source.name, source.records, source.pinned or ""] for source in listed]
    if rest:
        rows.append([f"and {len(rest):,} more", sum(source.records for source in rest), ""])
    return _render_table(["Source", "Records", "Pinned to"], rows)


def _describe_tokenizer(tokenizer: TokenizerSummary) -> str:
    origin = tokenizer.name or ("trained on this dataset" if tokenizer.trained else "read from local files")
    return f"Tokenizer: {origin}. Vocabulary size: {tokenizer.vocab_size:,}. Context: {tokenizer.context:,} tokens."


def _render_table(headings: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """Render a table, or nothing if it has no rows. A column is aligned right if its first cell is a number."""
    if not rows:
        return ""
    alignments = ["right" if isinstance(cell, int) else "left" for cell in rows[0]]
    head = _render_row("th", headings, alignments)
    body = "".join(_render_row("td", row, alignments) for row in rows)
    return (
        '<table style="border-collapse:collapse;margin:0.8em 0;color:inherit">'
        f"<thead>{head}</thead><tbody>{body}</tbody></table>"
    )


def _render_row(tag: str, cells: Sequence[Cell], alignments: Sequence[str]) -> str:
    rendered = []
    for cell, alignment in zip(cells, alignments, strict=True):
        text = f"{cell:,}" if isinstance(cell, int) else escape(cell)
        rendered.append(f'<{tag} style="text-align:{alignment};{_CELL_STYLE}">{text}</{tag}>')
    return f"<tr>{''.join(rendered)}</tr>"
