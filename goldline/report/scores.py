"""The tables of `goldline score`, for the terminal and for its HTML report."""

import os
from collections import Counter, defaultdict
from dataclasses import asdict
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa

from goldline.files import write_text
from goldline.report.lists import MAX_ENTRIES, Listing
from goldline.report.pages import render_page
from goldline.schemas.evaluations import Score, TableRow
from goldline.schemas.scores import SCORE_MEANINGS, ScoreResult


def shorten_names(result: ScoreResult) -> dict[str, str]:
    """Map each system's name to a shorter one, without the folder that all of them share."""
    names = [system.name for system in result.systems]
    folders = (f"{folder}{os.sep}" for folder in Path(names[0]).parents)
    shared = next((folder for folder in folders if all(name.startswith(folder) for name in names)), "")
    return {name: name.removeprefix(shared) for name in names}


def tabulate_scores(result: ScoreResult) -> list[TableRow]:
    """Return a header, and each system's four scores with the best system first."""
    names, first = shorten_names(result), result.systems[0]
    titles = [f"{name.replace('_', ' ')} ({score.questions:,})" for name, score in first.scores.items()]
    rows = [
        (names[system.name], *map(_format_score, system.scores.values()), f"{system.count('lucky'):,}")
        for system in result.rank()
    ]
    return [("system", *titles, "lucky"), *rows]


def tabulate_difficulties(result: ScoreResult) -> list[TableRow]:
    """Return a header, and each system's `test_suite` score for each difficulty."""
    names = shorten_names(result)
    sizes = {label: scores["test_suite"].questions for label, scores in result.systems[0].by_difficulty.items()}
    labels = [label for label, size in sizes.items() if size]
    rows = [
        (names[system.name], *(_format_score(system.by_difficulty[label]["test_suite"]) for label in labels))
        for system in result.rank()
    ]
    return [("system", *(f"{label} ({sizes[label]:,})" for label in labels)), *rows]


def tabulate_comparisons(result: ScoreResult) -> list[TableRow]:
    """Return a header, and the paired test of each system against the next one down."""
    names = shorten_names(result)
    rows = [
        (
            names[pair.first],
            names[pair.second],
            f"{100 * pair.difference:+.1f} ({100 * pair.low:+.1f} to {100 * pair.high:+.1f})",
            f"{pair.only_first:,} to {pair.only_second:,}",
            f"{pair.p_value:.2g}",
            f"{pair.adjusted_p_value:.2g}",
        )
        for pair in result.compare_neighbours()
    ]
    return [("system", "against", "difference", "won", "p", "adjusted p"), *rows]


def _format_score(score: Score) -> str:
    if score.accuracy is None:
        return "none"
    return f"{100 * score.accuracy:.1f} ({100 * score.low:.1f} to {100 * score.high:.1f})"


def write_score_report(title: str, questions: pa.Table, result: ScoreResult, out: Path) -> None:
    """Write the report on systems' scores. `questions` are the audited questions that they were scored on."""
    page = render_page(
        "score.html",
        title=title,
        result=result,
        names=shorten_names(result),
        score_meanings=SCORE_MEANINGS,
        scores=tabulate_scores(result),
        difficulties=tabulate_difficulties(result),
        comparisons=tabulate_comparisons(result),
        drop_counts=dict(Counter(filter(None, questions["reason"].to_pylist())).most_common()),
        marks=_list_marks(questions, result),
    )
    write_text(out, page)


def _list_marks(questions: pa.Table, result: ScoreResult) -> Listing:
    """List the marks. If there are too many, one of each system and verdict is taken in turn."""
    names = shorten_names(result)
    rows = questions.select(["id", "question", "database", "gold_sql"]).to_pylist()
    groups = defaultdict(list)
    for system in result.systems:
        for mark in system.marks:
            groups[system.name, mark.verdict].append((names[system.name], mark))
    sample = [pair for pair in chain.from_iterable(zip_longest(*groups.values())) if pair][:MAX_ENTRIES]

    entries: list[dict[str, Any]] = []
    for name, mark in sorted(sample, key=lambda pair: pair[1].position):
        row = rows[mark.position]
        official = [
            f"{scorer}'s scorer {'accepts' if accepted else 'rejects'} it."
            for scorer, accepted in (("Spider", mark.spider), ("BIRD", mark.bird))
            if accepted is not None
        ]
        entry = asdict(mark) | row | {"source": name, "row_id": row["id"], "detail": " ".join([mark.reason, *official])}
        for key in ("id", "reason", "spider", "bird"):
            del entry[key]
        entries.append({key: value for key, value in entry.items() if value is not None})
    return Listing(entries, dict(Counter(mark.verdict for system in result.systems for mark in system.marks)))
