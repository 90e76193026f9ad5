"""The publish stage: store the finished rows as a version of the dataset.

The files are stored first and the manifest last, so a version is either complete or absent.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from goldline.engine.shards import read_table
from goldline.engine.work import Outputs
from goldline.errors import InputError
from goldline.files import fsync
from goldline.schemas.cleaning_summary import format_cleaning
from goldline.schemas.manifest import DROPPED, FATES, SPLITS, Manifest, SourceSummary, StoredFile, TokenizerSummary
from goldline.schemas.provenance import Provenance
from goldline.store.dataset import Dataset
from goldline.store.layout import PROVENANCE_FOLDER, VERSIONS_FOLDER
from goldline.store.upload import upload_missing
from goldline.tasks.context import BuildContext
from goldline.tasks.filter.attachments import manifest_entries
from goldline.tasks.plan import Plan
from goldline.tasks.publish.freshness import save_build_record
from goldline.tasks.publish.output_files import OutputSummary, plan_output_files, write_parquet
from goldline.tasks.publish.provenance import describe_sources
from goldline.tasks.publish.table_checks import check_positions_are_consecutive, check_table
from goldline.tasks.publish.version_files import VersionFiles
from goldline.tasks.results import TokenizedRows
from goldline.tokenizing.encoder import encoder_for


def publish(rows: TokenizedRows, context: BuildContext) -> Dataset:
    """Store the version and return it. It does not become the latest until the release stage."""
    plan = context.plan
    check_positions_are_consecutive(rows.shards)
    findings = read_table(rows.findings.path)
    if len(findings):  # Most kinds have none, and this process then has no need to import pandera.
        check_table("findings", findings)
    tokenizer = encoder_for(rows.vocabulary, plan.context_length).summary(plan.kind.layout)
    outputs = context.executor.run(plan_output_files(rows.shards, rows.column_types, tokenizer.vocab_size, plan))
    summaries = [OutputSummary.read(unit_outputs) for unit_outputs in outputs]
    totals = _Totals(summaries)
    _check_ledger_adds_up(totals, rows)
    if not plan.sample:
        _check_weighted_sources_have_rows(totals, rows, plan)

    files = _collect_files(rows, summaries, outputs, plan)
    manifest = _make_manifest(rows, totals, tokenizer, files.entries, plan)
    if plan.folder.location.remote:
        upload_missing(plan.folder, manifest.files, files.upload, context.progress)
        # If the lock expired during an outage, `gc` may have removed some of the files since, so look again.
        context.renew_lock()
        upload_missing(plan.folder, manifest.files, files.upload, context.progress)
    provenance = Provenance(describe_sources(rows.files, plan), context.progress.warnings)
    plan.folder.version_file(PROVENANCE_FOLDER, manifest.version).write(provenance.to_json())
    plan.folder.version_file(VERSIONS_FOLDER, manifest.version).write(manifest.to_json())

    dataset = Dataset(plan.folder, plan.folder.manifest(manifest.version))
    save_build_record(dataset, rows, context)
    return dataset


class _Totals:
    """The counts of all output files together."""

    def __init__(self, summaries: Sequence[OutputSummary]) -> None:
        self.rows_by_source = defaultdict[str, Counter[str]](Counter)
        self.tokens_by_source = defaultdict[str, Counter[str]](Counter)
        self.reasons, self.notes = Counter[str](), Counter[str]()
        for summary in summaries:
            for source in summary.row_counts:
                self.rows_by_source[source].update(summary.row_counts[source])
                self.tokens_by_source[source].update(summary.token_counts[source])
            self.reasons.update(summary.reasons)
            self.notes.update(summary.notes)
        self.rows = sum(self.rows_by_source.values(), Counter[str]())
        self.tokens = sum(self.tokens_by_source.values(), Counter[str]())


def _check_ledger_adds_up(totals: _Totals, rows: TokenizedRows) -> None:
    """Check that every record that was read has been written, and that every dropped row has a reason."""
    written = {source: counts.total() for source, counts in totals.rows_by_source.items()}
    if written != rows.record_counts or totals.reasons.total() != totals.rows[DROPPED]:
        raise RuntimeError(
            f"The ledger does not add up: read {rows.record_counts}, but wrote {dict(totals.rows)}. "
            "Nothing was published."
        )


def _check_weighted_sources_have_rows(totals: _Totals, rows: TokenizedRows, plan: Plan) -> None:
    with_train_tokens = {file.source_number for file in rows.files if totals.tokens_by_source[file.name]["train"]}
    for number, source in enumerate(plan.recipe.sources):
        if source.weight and number not in with_train_tokens:
            raise InputError(
                f"{plan.locations.line_of('sources', number, 'weight')}: this source has a weight, and none of its "
                "rows is kept in train. Remove the weight, or the source."
            )


def _collect_files(
    rows: TokenizedRows, summaries: Sequence[OutputSummary], outputs: Sequence[Outputs], plan: Plan
) -> VersionFiles:
    """Put the rows, tokens, ledger, findings and tokenizer into the dataset's folder, beside the attachments."""
    files = VersionFiles(plan)
    for summary, unit_outputs in zip(summaries, outputs, strict=True):
        for output in summary.files:
            files.link(output, unit_outputs[output.name])
    with files.create("findings", "findings", ".parquet") as path:
        write_parquet(read_table(rows.findings.path), path)
    if rows.cleaning:
        with files.create("cleaning", "cleaning", ".json") as path:
            path.write_bytes(format_cleaning(rows.cleaning).encode())
    for name, text in sorted(rows.vocabulary.files.items()):
        with files.create("tokenizer", name, Path(name).suffix) as path:
            path.write_bytes(text.encode())
    files.entries += manifest_entries(rows.attachments.files)
    fsync(files.folder)
    return files


def _make_manifest(
    rows: TokenizedRows, totals: _Totals, tokenizer: TokenizerSummary, files: list[StoredFile], plan: Plan
) -> Manifest:
    sources = [
        SourceSummary(
            name=file.name,
            records=rows.record_counts[file.name],
            pinned=file.pinned,
            revision=file.revision,
            number=file.source_number,
            weight=plan.recipe.sources[file.source_number].weight,
            tokens={split: totals.tokens_by_source[file.name][split] for split in SPLITS},
        )
        for file in rows.files
    ]
    return Manifest(
        name=plan.recipe.name,
        kind=plan.recipe.kind,
        settings=plan.settings(),
        engines=plan.kind.engines() | {"pyarrow": pa.__version__},
        sources=sources,
        rows={"read": totals.rows.total()} | {fate: totals.rows[fate] for fate in FATES},
        reasons=dict(totals.reasons),
        notes=dict(totals.notes),
        tokens={split: totals.tokens[split] for split in SPLITS},
        tokenizer=tokenizer,
        files=files,
        layout=plan.kind.layout,
    )
