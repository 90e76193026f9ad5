"""Run one gold query, and all the checks on it."""

import json
from dataclasses import asdict, dataclass
from typing import Self

from goldline.gold.checks.gold_query import GoldQuery, OpenDatabase, Proof
from goldline.gold.checks.limits import mark_other_choices
from goldline.gold.checks.registry import CHECK_FUNCTIONS
from goldline.gold.constants import mark_constant
from goldline.gold.failures import raise_if_machine_failure
from goldline.gold.parsing.difficulty import classify_difficulty
from goldline.gold.parsing.editing import parse_query
from goldline.gold.sandbox import QueryError
from goldline.gold.sql_text import DialectName, format_script, tokenize_sql
from goldline.schemas.findings import CHECKS, NOT_APPLICABLE, Finding, RowPreview, Verdict

_CHECKS_FOR_EMPTY_ANSWERS = (
    "literal-not-found",
    "padded-key",
    "not-in-null",
    "text-as-number",
    "join-off-key",
    "null-first",
)
"""These checks still run when the answer is empty or all NULL, because they can explain why."""
_NO_ROWS = (
    "The script inserts no rows, and there is no test suite that can judge predictions instead. "
    "To train on such questions all the same, set `sql.drop` to [unusable]."
)


@dataclass(frozen=True)
class Examination:
    """Everything that the audit learns about one gold query."""

    findings: tuple[Finding, ...]
    answer: str | None = None
    """The query's result, as `Answer.to_json` writes it, or None if the query failed."""
    parsed: bool | None = None
    """Whether the checks that need a syntax tree could run, or None if the query failed."""
    difficulty: str | None = None
    may_be_due_to_load: bool = False
    """Whether the query or a check reached a server's time limit, which it may not reach on a quieter day."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        for finding in fields["findings"]:
            finding["verdict"] = Verdict(finding["verdict"])
            finding["shows"] = tuple(RowPreview(**preview) for preview in finding["shows"])
        fields["findings"] = tuple(Finding(**finding) for finding in fields["findings"])
        return cls(**fields)


def examine(sql: str, database: OpenDatabase) -> Examination:
    """Run a gold query and every check that applies to it.

    Checks that could not finish are reported together, in one `not-checked` finding. A failure of the machine is
    no finding: it is raised.
    """
    dialect = database.sandbox.dialect
    is_timed = dialect == "postgres"  # SQLite counts steps instead.
    try:
        gold = GoldQuery(sql, database.sandbox.run(sql), database)
    except QueryError as error:
        script = format_script(("The gold", sql), dialect=dialect) if _is_safe_to_paste(sql, error, dialect) else ""
        finding = _make_finding(error.check, Proof(error.detail, script))
        timed_out = is_timed and error.check == "timeout"
        return Examination((finding,), difficulty=difficulty_label(sql, dialect), may_be_due_to_load=timed_out)

    unfinished = []
    if gold.probes_over_budget:
        unfinished.append("The search for its ties ran out of its budget.")
    elif gold.probes_failed:
        unfinished.append("The search for its ties failed on this query.")
    for name in CHECKS:
        if name in CHECK_FUNCTIONS and _should_run(gold, name) and (reason := _run_check(gold, name)):
            unfinished.append(reason)
    if database.sandbox.is_schema_only:
        gold.findings.append(_make_finding("no-rows", Proof(_NO_ROWS, "")))
    elif unfinished:
        gold.findings.append(_make_finding("not-checked", Proof(" ".join(unfinished), "")))

    # The tree has any views expanded, but the difficulty is that of the query as written.
    if gold.tree and gold.expanded_sql == gold.original_sql:
        difficulty: str | None = classify_difficulty(gold.tree)
    else:
        difficulty = difficulty_label(gold.original_sql, dialect)
    parsed = gold.tree is not None and not gold.misparsed
    is_tied = any(finding.check == "tie-at-limit" for finding in gold.findings)
    answer = mark_constant(mark_other_choices(gold) if is_tied else gold.answer, sql, database.sandbox)
    return Examination(
        tuple(gold.findings), answer.to_json(), parsed, difficulty, is_timed and gold.probes_timed_out > 0
    )


def _is_safe_to_paste(sql: str, error: QueryError, dialect: DialectName) -> bool:
    """Return whether a failing query can be its own proof. It must not write, never end, or give psql a command."""
    has_command = dialect == "postgres" and any(token.text == "\\" for token in tokenize_sql(sql, dialect))
    return error.check == "error" and not has_command


def _should_run(gold: GoldQuery, name: str) -> bool:
    if name in NOT_APPLICABLE[gold.dialect] or gold.sandbox.is_schema_only:
        return False
    if any(finding.verdict == Verdict.UNUSABLE for finding in gold.findings):
        return name in _CHECKS_FOR_EMPTY_ANSWERS
    # If the query calls random(), any two probes may differ, so comparing them would prove nothing.
    return CHECKS[name] == Verdict.UNUSABLE or name == "volatile" or not gold.uses_random


def _run_check(gold: GoldQuery, name: str) -> str | None:
    """Run one check and add any finding to `gold.findings`. If the check could not finish, return the reason."""
    over_budget_before, failed_before = gold.probes_over_budget, gold.probes_failed
    try:
        proof = next(CHECK_FUNCTIONS[name](gold), None)
    except Exception as error:  # Syntax that one check doesn't expect must not stop the whole audit.
        raise_if_machine_failure(error)
        return f"{name} failed on this query ({type(error).__name__})."
    if proof:
        gold.findings.append(_make_finding(name, proof))
    elif gold.probes_over_budget > over_budget_before:
        return f"{name} ran out of its budget."
    elif gold.probes_failed > failed_before:
        return f"{name} could not run one of its probes."
    return None


def _make_finding(check: str, proof: Proof) -> Finding:
    return Finding(check, CHECKS[check], proof.detail, proof.sql, proof.previews, proof.suggestion, proof.table_column)


def difficulty_label(sql: str, dialect: DialectName = "sqlite") -> str | None:
    """Return Spider's difficulty label for a query, or None if the query can't be parsed."""
    tree = parse_query(sql, dialect)
    return None if tree is None else classify_difficulty(tree)
