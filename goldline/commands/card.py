"""Write a dataset card in the Hugging Face Hub's format: a `README.md` that starts with YAML metadata."""

import re
from collections.abc import Mapping
from textwrap import indent

import yaml

from goldline.escaping import escape_control_characters, escape_markdown, format_markdown_table
from goldline.schemas.findings import MEANINGS
from goldline.schemas.manifest import LABELS, SPLITS, Manifest
from goldline.schemas.provenance import Provenance, SourceProvenance
from goldline.schemas.reasons import NOTES, REASONS

_HUB_LICENSE = re.compile(
    r"apache-2\.0|mit|isc|unlicense|bsd(-[23]-clause)?|mpl-2\.0|gpl(-[23]\.0)?|agpl-3\.0|lgpl(-2\.1|-3\.0)?|gfdl"
    r"|cc|cc0-1\.0|cc-by(-nc|-sa|-nc-sa)?-[34]\.0|cc-by-2\.[05]|cc-by(-nc)?-nd-4\.0"
    r"|odc-by|odbl|pddl|c-uda|cdla-(sharing-1|permissive-[12])\.0|openrail|other|unknown"
)
"""The Hub's ids of the licences that are usual for data. It refuses a card with an id that it doesn't know."""

_SIZE_CATEGORIES = (
    *("n<1K", "1K<n<10K", "10K<n<100K", "100K<n<1M", "1M<n<10M", "10M<n<100M", "100M<n<1B"),
    *("1B<n<10B", "10B<n<100B", "100B<n<1T", "n>1T"),
)
"""The Hub's names for a number of rows. Each is for ten times as many as the one before."""

_MAX_LISTED_FILES = 100


def render_card(manifest: Manifest, provenance: Provenance | None, data_files: Mapping[str, str]) -> str:
    """Return the card of a version. `data_files` names each split's file, if the Hub can load the export's format."""
    metadata = yaml.safe_dump(_make_metadata(manifest, provenance, data_files), sort_keys=False, allow_unicode=True)
    sections = [
        f"---\n{metadata}---",
        f"# {escape_markdown(manifest.name)}",
        f"This is version {manifest.version} of a dataset of the kind {escape_markdown(manifest.kind)}, built with "
        f"Goldline from {manifest.rows['read']:,} records. `manifest.json` has the settings that it was built with.",
        "## Splits",
        format_markdown_table(
            ["split", "rows", "tokens"], [(split, manifest.rows[split], manifest.tokens[split]) for split in SPLITS]
        ),
    ]
    meanings = {**MEANINGS, **REASONS, **NOTES}
    for title, counts in (("Rows that were dropped", manifest.reasons), ("Rows kept with a note", manifest.notes)):
        if counts:
            rows = [(name, count, meanings.get(name, "")) for name, count in sorted(counts.items())]
            sections += [f"## {title}", format_markdown_table(["reason", "rows", "meaning"], rows)]
    sections.append("## Sources")
    if provenance is None:
        sections.append("This version was built before Goldline recorded its sources' addresses and checksums.")
        sections.append(
            format_markdown_table(["file", "records"], [(source.name, source.records) for source in manifest.sources])
        )
    else:
        for source in provenance.sources:
            sections += _describe_source(source)
        if provenance.warnings:
            warnings = [f"- {escape_markdown(warning)}" for warning in provenance.warnings]
            sections += ["## Warnings from the build", "\n".join(warnings)]
    return "\n\n".join(sections) + "\n"


def _make_metadata(
    manifest: Manifest, provenance: Provenance | None, data_files: Mapping[str, str]
) -> dict[str, object]:
    licenses = sorted({_hub_license(source.license) for source in provenance.sources}) if provenance else ["unknown"]
    digits = len(str(sum(manifest.rows[split] for split in SPLITS)))
    metadata: dict[str, object] = {
        "pretty_name": manifest.name,
        "license": licenses[0] if len(licenses) == 1 else licenses,
        "task_categories": ["text-classification" if manifest.layout == LABELS else "text-generation"],
        "size_categories": [_SIZE_CATEGORIES[min(max(digits - 3, 0), len(_SIZE_CATEGORIES) - 1)]],
        "tags": ["goldline", *(["text-to-sql"] if manifest.kind == "sql" else [])],
    }
    if data_files:
        files = [{"split": split, "path": path} for split, path in data_files.items()]
        metadata["configs"] = [{"config_name": "default", "data_files": files}]
    return metadata


def _hub_license(name: str | None) -> str:
    """Return the Hub's id of a licence, such as `cc-by-4.0` for "CC BY 4.0". The card's text keeps the user's words."""
    if name is None:
        return "unknown"
    candidate = "-".join(name.lower().split())
    return candidate if _HUB_LICENSE.fullmatch(candidate) else "other"


def _describe_source(source: SourceProvenance) -> list[str]:
    """Return the paragraphs about one source."""
    paragraphs = [
        f"### {escape_markdown(source.address)}",
        f"Licence: {escape_markdown(source.license or 'not given')}",
    ]
    if source.revision:
        paragraphs.append(f"Revision: {escape_markdown(source.revision)}")
    listed = source.files[:_MAX_LISTED_FILES]
    paragraphs.append(
        format_markdown_table(["file", "bytes", "SHA-256"], [(file.name, file.size, file.sha256) for file in listed])
    )
    if len(listed) < len(source.files):
        paragraphs.append(f"`provenance.json` lists all {len(source.files):,} files.")
    if source.citation:
        # An indented block shows any text as it is, whereas the text could close a fenced block.
        lines = "\n".join(source.citation.strip().splitlines())
        paragraphs += ["Citation:", indent(escape_control_characters(lines), "    ")]
    return paragraphs
