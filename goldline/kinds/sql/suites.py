"""Give each question that may be kept its test suite, and find those that only a suite lets a build keep."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.engine import marks
from goldline.gold.alternatives import read_other_golds, write_other_golds
from goldline.gold.answers import Answer
from goldline.gold.engines.database import Database
from goldline.gold.sandbox import Limits
from goldline.gold.suites.source import SuiteSource
from goldline.gold.suites.suite import Suite
from goldline.gold.verdicts import EXCUSABLE_CHECKS
from goldline.kinds.protocol import Checked
from goldline.kinds.sql.settings import SqlSettings
from goldline.loaders.prompts import SUITE_COLUMN


def add_suites(checked: Checked, databases: Mapping[str, Database], settings: SqlSettings, cache: Path) -> Checked:
    """Return one shard's audited rows with their suites, and with two columns for the decisions that follow.

    `suite_problem` says why a suite has no database, and `excused` whether `keep_with_suite` applies to the row.
    A `no-rows` finding is withdrawn if the suite can judge.
    """
    records = checked.rows.select(["database", "gold_sql", "answer", "other_golds", "decision"]).to_pylist()
    dropping_checks = find_dropping_checks(checked.findings, settings.drop)
    excusable = set(EXCUSABLE_CHECKS if settings.keep_with_suite else ())
    rows_by_database = defaultdict(list)
    for row, record in enumerate(records):
        if record["answer"] and (record["decision"] == "keep" or dropping_checks[row] <= excusable | {"no-rows"}):
            rows_by_database[record["database"]].append(row)

    texts: list[str | None] = [None] * len(records)
    other_golds = [record["other_golds"] for record in records]
    problems: dict[int, str] = {}
    excused = [False] * len(records)
    can_judge = [False] * len(records)
    for name, rows in rows_by_database.items():
        with databases[name].open(Limits(**settings.limits.model_dump())) as sandbox:
            source = SuiteSource(sandbox, cache, databases[name].cache_key)
            for row in rows:
                answer = Answer.from_json(records[row]["answer"])
                texts[row] = text = source.get_json(records[row]["gold_sql"], answer)
                other_golds[row] = _add_other_suites(other_golds[row], source)
                suite = Suite.from_json(text)
                if not suite.databases:
                    problems[row] = (suite.problem or "").encode(errors="backslashreplace").decode()
                can_judge[row] = suite.can_judge
                excused[row] = bool(excusable) and suite.can_judge and knows_its_ties(answer, dropping_checks[row])
    table = marks.with_columns(
        checked.rows,
        **{SUITE_COLUMN: strings(texts)},
        excused=pa.array(excused, pa.bool_()),
        other_golds=strings(other_golds),
        suite_problem=marks.sparse_details(len(records), problems),
    )
    is_judged = pa.array(can_judge, pa.bool_()).take(checked.findings["row"])
    is_withdrawn = pc.and_(pc.equal(checked.findings["check"], "no-rows"), is_judged)
    return replace(checked, rows=table, findings=checked.findings.filter(pc.invert(is_withdrawn)))


def _add_other_suites(other_golds: str | None, source: SuiteSource) -> str | None:
    """Give each of a question's other accepted golds a suite of its own."""
    golds = [
        replace(gold, test_suite=source.get_json(gold.sql, Answer.from_json(gold.answer))) if gold.answer else gold
        for gold in read_other_golds(other_golds)
    ]
    return write_other_golds(golds)


def find_dropping_checks(findings: pa.Table, drop: Collection[str]) -> defaultdict[int, set[str]]:
    """Return, for each row, the checks that it fails and that `drop` names, directly or by their verdict."""
    checks = defaultdict(set)
    for finding in findings.select(["row", "check", "verdict"]).to_pylist():
        if finding["check"] in drop or finding["verdict"] in drop:
            checks[finding["row"]].add(finding["check"])
    return checks


def knows_its_ties(answer: Answer, checks: set[str]) -> bool:
    """Return whether every right choice among tied rows can score. That fails if too many rows tie, for example."""
    return "tie-at-limit" not in checks or answer.with_ties is not None or answer.has_inner_tie
