"""The commands that read one published dataset: `show`, `why`, `query`, `report`, `verify` and `export`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from goldline.cli.options import Address, Json
from goldline.cli.terminal import check_writable, err, out, print_json
from goldline.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

    from goldline.store.dataset import Dataset

_MAX_TABLE_ROWS = 200


def _open_dataset(address: str) -> Dataset:
    from goldline.store.dataset import Dataset

    return Dataset.open(address)


def show(address: Address, json: Json = False) -> None:
    """Show a dataset's summary, versions and training runs."""
    from goldline.cli.show import describe_as_json, describe_as_text

    dataset = _open_dataset(address)
    if json:
        print_json(describe_as_json(dataset))
    else:
        out.print(describe_as_text(dataset))


def why(
    address: Address,
    row: Annotated[str, Argument(metavar="ROW", help="The row's id, SOURCE:ID, or SOURCE@POSITION counting from 0.")],
    json: Json = False,
) -> None:
    """Explain why one row was kept or dropped, and show its text with the tokens that are trained on."""
    from goldline.cli.why import format_lineage, format_sequences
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
        out.print(format_lineage(lineage))
        if sequences:
            out.print("", format_sequences(sequences), sep="\n")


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
