"""show, why, query, report and verify: looking into a published dataset."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from goldline.cli.options import Address, Json
from goldline.cli.terminal import check_writable, err, out, print_json
from goldline.errors import InputError
from goldline.schemas.manifest import SPLITS, SourceSummary

if TYPE_CHECKING:
    from goldline.store.dataset import Dataset

_SHOWN_ROWS = 200
_NOT_THE_RECORD = (
    "row_id",
    "source",
    "position",
    "split",
    "fate",
    "token_count",
    "targets",
    "record_hash",
    "answer",
    "prompt",
)


def _open(address: str) -> Dataset:
    from goldline.store.dataset import Dataset

    return Dataset.open(address)


def show(dataset: Address, json: Json = False) -> None:
    """A dataset's summary, versions and runs."""
    from goldline.cli import summaries
    from goldline.store.runs import runs_of

    opened = _open(dataset)
    manifest, folder, runs = opened.manifest, opened.home, runs_of(opened)
    latest, holds = folder.latest_if_any(), folder.holds()
    if json:
        more = {key: value for key, value in asdict(manifest).items() if key != "files"}
        print_json(
            more
            | summaries.build_json(manifest)
            | {"versions": folder.versions(), "runs": list(map(str, runs))}
            | {"latest": latest, "held": {version: hold.why for version, hold in holds.items()}}
        )
        return
    tokenizer = manifest.tokenizer
    origin = (
        f"{tokenizer.name} at {tokenizer.revision}"
        if tokenizer.name
        else "trained"
        if tokenizer.trained
        else "from disk"
    )
    sources = [(one.records, one.name, _remarks(one)) for one in manifest.sources]
    versions = [
        (one, "latest" if one == latest else f"held: {holds[one].why}" if one in holds else "")
        for one in folder.versions()
    ]
    parts = [
        summaries.dataset_text(manifest),
        f"Sources:\n{summaries.aligned(sources)}",
        f"Tokens: {', '.join(f'{manifest.tokens[split]:,} {split}' for split in SPLITS)}\n"
        f"Tokenizer: {origin}; {tokenizer.vocab_size:,} ids; context {tokenizer.context:,}",
        f"Versions, oldest first:\n{summaries.aligned(versions)}",
    ]
    for run in runs:
        scores = map(summaries.evaluation_text, run.evaluations()[-1:])
        parts.append("\n".join([f"Run {summaries.nearby(run.location)}", summaries.run_text(run.record), *scores]))
    out.print("\n\n".join(parts))


def _remarks(source: SourceSummary) -> str:
    remarks = {"pinned to": source.pinned, "weight": source.weight, "at": source.revision}
    return ", ".join(f"{words} {value}" for words, value in remarks.items() if value)


def why(
    dataset: Address,
    row: Annotated[str, Argument(metavar="ROW", help="A row's id, SOURCE:ID, or SOURCE@POSITION.")],
    json: Json = False,
) -> None:
    """What became of one row, and the proof."""
    from goldline.cli import summaries
    from goldline.commands.query import find_row_lineage

    story = find_row_lineage(_open(dataset), row)
    line, record, findings = story.ledger.to_pylist()[0], story.row.to_pylist()[0], story.findings.to_pylist()
    if json:
        print_json(line | {"row": record, "findings": findings})
        return
    fate = f"dropped in {line['stage']} as {line['reason']}" if line["reason"] else f"kept in {line['fate']}"
    head = f"{line['source']}:{line['row_id']}, at position {line['position']}, was {fate}.\n{line['detail'] or ''}"
    fields = [
        (name, str(value)[:1000] + "…" * (len(str(value)) > 1000))
        for name, value in record.items()
        if value is not None and name not in _NOT_THE_RECORD
    ]
    out.print(
        "\n\n".join(filter(None, [head.rstrip(), summaries.aligned(fields), *map(summaries.finding_text, findings)]))
    )


def query(
    dataset: Address,
    sql: Annotated[str, Argument(metavar="SQL", help="DuckDB SQL over the views ledger, rows and findings.")],
    json: Json = False,
) -> None:
    """Ask a dataset a question, in SQL."""
    from goldline.cli import summaries
    from goldline.commands.query import querying

    rows, total = list[list[object]](), 0
    with querying(_open(dataset), sql) as batches:
        names = batches.schema.names
        if json and len(set(names)) < len(names):
            raise InputError("Two columns of the result have one name, which JSON can't hold. Rename one with AS.")
        for batch in batches:
            total += len(batch)
            for record in batch.to_pylist() if json else ():
                print_json(record)
            shown = batch.slice(0, 0 if json else _SHOWN_ROWS - len(rows))
            rows += map(list, zip(*(column.to_pylist() for column in shown.columns), strict=True))
    if not json:
        cells = [["NULL" if cell is None else str(cell).replace("\n", "\\n") for cell in row] for row in rows]
        out.print(summaries.aligned([names, *cells], ""))
        if total > len(rows):
            err.print(f"These are the first {len(rows):,} of {total:,} rows. --json writes them all.")


def report(
    dataset: Address,
    out_path: Annotated[Path | None, Option("--out", help="By default NAME-report.html, here.")] = None,
    run: Annotated[str | None, Option(help="The run to show. By default the version's newest.")] = None,
) -> None:
    """Write one HTML file about a dataset, its findings and its run."""
    from goldline.report.pages import write_report
    from goldline.store.runs import Run, runs_in, runs_of

    opened = _open(dataset)
    path = out_path or Path(f"{opened.name}-report.html")
    check_writable(path)
    named = next((one for one in runs_in(opened.home) if one.name == run), None)
    shown = named or (Run.open(run) if run else next(reversed(runs_of(opened)), None))
    if shown and shown.record.dataset_version != opened.version:
        raise InputError(
            f"{run} was trained on another version. Name the dataset as {opened.home}@{shown.record.dataset_version}."
        )
    write_report(opened, shown, path)
    out.print(str(path))


def verify(dataset: Address, json: Json = False) -> None:
    """Check every file of a version against its checksum. Exits 1 if one is missing or damaged."""
    from goldline.store.dataset import REPAIR

    opened = _open(dataset)
    faults, count = opened.verify(), len(opened.manifest.files)
    if json:
        print_json({"name": opened.name, "version": opened.version, "files": count, "faults": faults})
    elif faults:
        out.print("\n".join([*faults, REPAIR]))
    else:
        out.print(f"{opened.name}@{opened.version}: all {count:,} files match their checksums.")
    if faults:
        raise Exit(1)
