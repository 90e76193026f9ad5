"""The commands that read one published dataset: `show`, `why`, `query`, `report`, `verify` and `export`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from goldline.cli.options import Address, Json
from goldline.cli.terminal import check_writable, err, out, print_json
from goldline.errors import InputError
from goldline.schemas.manifest import SPLITS, Manifest, SourceSummary

if TYPE_CHECKING:
    import pyarrow as pa

    from goldline.commands.query import RowLineage
    from goldline.schemas.provenance import Provenance
    from goldline.store.dataset import Dataset

_MAX_TABLE_ROWS = 200
_MAX_FIELD_CHARACTERS = 1000
_BUILD_COLUMNS = {
    "row_id",
    "source",
    "position",
    "split",
    "fate",
    "token_count",
    "sequence_lengths",
    "targets",
    "rejected_sequences",
    "record_hash",
    "answer",
    "prompt",
    "expects_reasoning",
}
"""The columns that a build adds to a row. `why` leaves them out, and shows the record's own fields."""


def _open_dataset(address: str) -> Dataset:
    from goldline.store.dataset import Dataset

    return Dataset.open(address)


def show(address: Address, json: Json = False) -> None:
    """Show a dataset's summary, versions and training runs."""
    dataset = _open_dataset(address)
    if json:
        print_json(_describe_as_json(dataset))
    else:
        out.print(_describe_as_text(dataset))


def _describe_as_json(dataset: Dataset) -> dict[str, object]:
    from goldline.cli import summaries
    from goldline.scoring.survivors import count_survivors
    from goldline.store.runs import runs_of

    folder, provenance = dataset.home, dataset.provenance()
    return {
        **{key: value for key, value in asdict(dataset.manifest).items() if key != "files"},
        **summaries.summarize_version(dataset.manifest),
        "provenance": [asdict(source) for source in provenance.sources] if provenance else None,
        "test_suites": asdict(totals) if (totals := count_survivors(dataset)) else None,
        "cleaning": list(map(asdict, dataset.cleaning())),
        "warnings": provenance.warnings if provenance else [],
        "versions": folder.versions(),
        "runs": [str(run) for run in runs_of(dataset)],
        "latest": folder.latest_if_any(),
        "held": {version: hold.why for version, hold in folder.holds().items()},
    }


def _describe_as_text(dataset: Dataset) -> str:
    from goldline.cli import summaries
    from goldline.scoring.survivors import count_survivors
    from goldline.store.runs import runs_of

    manifest, folder = dataset.manifest, dataset.home
    sources = [(source.records, source.name, _describe_source(source, manifest)) for source in manifest.sources]
    token_counts = ", ".join(f"{manifest.tokens[split]:,} {split}" for split in SPLITS)
    statuses = {version: f"held: {hold.why}" for version, hold in folder.holds().items()}
    if latest := folder.latest_if_any():
        statuses[latest] = "latest"
    versions = [(version, statuses.get(version, "")) for version in folder.versions()]
    sections = [
        summaries.format_dataset(manifest),
        *filter(None, [summaries.format_cleaning(dataset.cleaning())]),
        *(f"Warning: {warning}" for warning in dataset.warnings),
        *([totals.describe()] if (totals := count_survivors(dataset)) else []),
        f"Sources:\n{summaries.format_table(sources)}",
        _describe_provenance(dataset.provenance()),
        f"Tokens: {token_counts}\nTokenizer: {_describe_tokenizer(manifest)}",
        f"Versions, oldest first:\n{summaries.format_table(versions)}",
    ]
    for run in runs_of(dataset):
        lines = [f"Run {summaries.format_location(run.location)}", summaries.format_run(run.record)]
        if evaluations := run.evaluations():
            lines.append(summaries.format_evaluation(evaluations[-1]))
        sections.append("\n".join(lines))
    return "\n\n".join(sections)


def _describe_source(source: SourceSummary, manifest: Manifest) -> str:
    details = {"pinned to": source.pinned, "revision": source.revision}
    phrases = [f"{label} {value}" for label, value in details.items() if value]
    return ", ".join(phrases + manifest.describe_selection(source.number))


def _describe_provenance(provenance: Provenance | None) -> str:
    from goldline.cli import summaries

    if provenance is None:
        return "Provenance: none. This version was built before Goldline recorded it."
    rows = []
    for source in provenance.sources:
        is_one_file = len(source.files) == 1
        checksum = f"SHA-256 {source.files[0].sha256[:16]}…" if is_one_file else f"{len(source.files):,} files"
        rows.append((source.address, checksum, f"licence {source.license}" if source.license else ""))
    return f"Provenance (--json adds the whole checksums and any citations):\n{summaries.format_table(rows)}"


def _describe_tokenizer(manifest: Manifest) -> str:
    tokenizer = manifest.tokenizer
    if tokenizer.name:
        origin = f"{tokenizer.name} at revision {tokenizer.revision}"
    elif tokenizer.trained:
        origin = "trained by Goldline"
    else:
        origin = "loaded from disk"
    return f"{origin}; vocabulary of {tokenizer.vocab_size:,}; context length {tokenizer.context:,}"


def why(
    address: Address,
    row: Annotated[str, Argument(metavar="ROW", help="The row's id, SOURCE:ID, or SOURCE@POSITION counting from 0.")],
    json: Json = False,
) -> None:
    """Explain why one row was kept or dropped, and show its text with the tokens that are trained on."""
    from goldline.cli.sequences import format_sequences
    from goldline.commands.query import find_row_lineage
    from goldline.store.decoded import decode_row

    dataset = _open_dataset(address)
    lineage = find_row_lineage(dataset, row)
    entry = lineage.ledger_entry
    sequences = decode_row(dataset, entry["fate"], entry["source"], entry["position"])
    if json:
        survivors = lineage.suite.survivors if lineage.suite else None
        details = {"row": lineage.row, "findings": lineage.findings, "survivors": survivors}
        print_json(entry | details | {"sequences": [asdict(sequence) for sequence in sequences]})
    else:
        out.print(_format_lineage(lineage))
        if sequences:
            out.print("", format_sequences(sequences), sep="\n")


def _format_lineage(lineage: RowLineage) -> str:
    """Format a row's outcome, then its fields, its findings and its test suite."""
    from goldline.cli import summaries

    entry = lineage.ledger_entry
    outcome = f"dropped in {entry['stage']} as {entry['reason']}" if entry["reason"] else f"kept in {entry['fate']}"
    heading = f"{entry['source']}:{entry['row_id']}, at position {entry['position']}, was {outcome}."
    sections = [f"{heading}\n{entry['detail'] or ''}".rstrip()]
    fields = [
        (name, _truncate(str(value)))
        for name, value in lineage.row.items()
        if value is not None and name not in _BUILD_COLUMNS
    ]
    if fields:
        sections.append(summaries.format_table(fields))
    sections += [summaries.format_finding(finding) for finding in lineage.findings]
    if lineage.suite:
        sections.append(summaries.format_suite(lineage.suite))
    return "\n\n".join(sections)


def _truncate(text: str) -> str:
    return text if len(text) <= _MAX_FIELD_CHARACTERS else text[:_MAX_FIELD_CHARACTERS] + "…"


def query(
    address: Address,
    sql: Annotated[str, Argument(metavar="SQL", help="One SELECT statement, in DuckDB's SQL.")],
    json: Json = False,
) -> None:
    """Run an SQL query on a dataset.

    There are three views, which join on (source, position). `rows` has the data, dropped rows included. `ledger` says
    which split each row went to, or why it was dropped. `findings` has the problems that were found in the gold SQL.
    """
    from goldline.commands.query import run_query

    with run_query(_open_dataset(address), sql) as batches:
        if json:
            _print_json_lines(batches)
        else:
            _print_table(batches)


def _print_json_lines(batches: pa.RecordBatchReader) -> None:
    names = batches.schema.names
    if len(set(names)) < len(names):
        raise InputError("Two columns of the result have the same name, which JSON can't hold. Rename one with AS.")
    for batch in batches:
        for record in batch.to_pylist():
            print_json(record)


def _print_table(batches: pa.RecordBatchReader) -> None:
    """Print the first rows of a result, and say how many there are in all if some are left out."""
    from goldline.cli import summaries

    rows: list[list[str]] = []
    total = 0
    for batch in batches:
        total += len(batch)
        columns = [column.to_pylist() for column in batch.slice(0, _MAX_TABLE_ROWS - len(rows)).columns]
        rows += [[_format_cell(value) for value in row] for row in zip(*columns, strict=True)]
    out.print(summaries.format_table([batches.schema.names, *rows], prefix=""))
    if total > len(rows):
        err.print(f"These are the first {len(rows):,} of {total:,} rows. Add --json to print them all.")


def _format_cell(value: object) -> str:
    return "NULL" if value is None else str(value).replace("\n", "\\n")


def report(
    address: Address,
    out_path: Annotated[
        Path | None, Option("--out", metavar="FILE", help="The file to write. Default: NAME-report.html.")
    ] = None,
    run: Annotated[str | None, Option(help="The training run to include. Default: the version's newest.")] = None,
) -> None:
    """Write an HTML report on a dataset and its training run."""
    from goldline.commands.report import choose_run
    from goldline.report.pages import write_report

    dataset = _open_dataset(address)
    path = out_path or Path(f"{dataset.name}-report.html")
    check_writable(path)
    write_report(dataset, choose_run(dataset, run), path)
    out.print(str(path))


def verify(address: Address, json: Json = False) -> None:
    """Check a dataset's files against their checksums.

    The exit status is 1 if a file is missing or damaged.
    """
    from goldline.store.dataset import REPAIR_ADVICE

    dataset = _open_dataset(address)
    problems = dataset.verify()
    file_count = len(dataset.manifest.files)
    if json:
        print_json({"name": dataset.name, "version": dataset.version, "files": file_count, "faults": problems})
    elif problems:
        out.print("\n".join([*problems, REPAIR_ADVICE]))
    else:
        out.print(f"{dataset.name}@{dataset.version}: all {file_count:,} files match their checksums.")
    if problems:
        raise Exit(1)


def export(
    address: Address,
    folder: Annotated[Path, Argument(metavar="OUT", help="The folder to write. It must be new or empty.")],
    to: Annotated[
        str,
        Option(metavar="FORMAT", help="One of megatron, nanogpt, datasets, jsonl, verl, trl-sft, trl-dpo and trl-kto."),
    ],
) -> None:
    """Export a dataset for another trainer, with its tokenizer, its manifest and a dataset card."""
    from goldline.commands.export import export as export_dataset

    for path in export_dataset(_open_dataset(address), to, folder, err.print):
        out.print(str(path))
