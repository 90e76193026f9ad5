"""Describe a dataset for `goldline show`, as JSON or as text."""

from dataclasses import asdict

from goldline.cli import summaries
from goldline.schemas.manifest import SPLITS, Manifest, SourceSummary
from goldline.schemas.provenance import Provenance
from goldline.scoring.survivors import count_survivors
from goldline.store.dataset import Dataset
from goldline.store.runs import runs_of


def describe_as_json(dataset: Dataset) -> dict[str, object]:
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


def describe_as_text(dataset: Dataset) -> str:
    manifest, folder, provenance = dataset.manifest, dataset.home, dataset.provenance()
    sources = [(source.records, source.name, _describe_source(source, manifest)) for source in manifest.sources]
    token_counts = ", ".join(f"{manifest.tokens[split]:,} {split}" for split in SPLITS)
    statuses = {version: f"held: {hold.why}" for version, hold in folder.holds().items()}
    if latest := folder.latest_if_any():
        statuses[latest] = "latest"
    versions = [(version, statuses.get(version, "")) for version in folder.versions()]
    sections = [
        summaries.format_dataset(manifest),
        summaries.format_cleaning(dataset.cleaning()),
        *(f"Warning: {warning}" for warning in (provenance.warnings if provenance else [])),
        *([totals.describe()] if (totals := count_survivors(dataset)) else []),
        f"Sources:\n{summaries.format_table(sources)}",
        _describe_provenance(provenance),
        f"Tokens: {token_counts}\nTokenizer: {_describe_tokenizer(manifest)}",
        f"Versions, oldest first:\n{summaries.format_table(versions)}",
    ]
    for run in runs_of(dataset):
        lines = [f"Run {summaries.format_location(run.location)}", summaries.format_run(run.record)]
        if evaluations := run.evaluations():
            lines.append(summaries.format_evaluation(evaluations[-1]))
        sections.append("\n".join(lines))
    return "\n\n".join(filter(None, sections))


def _describe_source(source: SourceSummary, manifest: Manifest) -> str:
    details = {"pinned to": source.pinned, "revision": source.revision}
    phrases = [f"{label} {value}" for label, value in details.items() if value]
    return ", ".join(phrases + manifest.describe_selection(source.number))


def _describe_provenance(provenance: Provenance | None) -> str:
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
