"""Every check on one gold query."""

import json
from dataclasses import asdict, dataclass
from typing import Self

from goldline.gold import checks  # noqa: F401 (importing them registers them)
from goldline.gold.difficulty import difficulty_of
from goldline.gold.editing import parse
from goldline.gold.findings import CHECKS, Finding, Shown, Verdict
from goldline.gold.probing import REGISTERED, Gold, Proof, Site, as_finding
from goldline.gold.sandbox import QueryError
from goldline.gold.spelling import script

_EXPLAIN_NO_ANSWER = ("literal-not-found", "not-in-null", "text-as-number", "join-off-key", "null-first")


@dataclass(frozen=True)
class Examined:
    findings: tuple[Finding, ...]
    answer: str | None = None
    """As `Answer.to_json` writes it. None if the gold gave none."""
    parsed: bool | None = None
    """Whether it got the checks that need a parse. None if it didn't run."""
    difficulty: str | None = None

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        for finding in fields["findings"]:
            finding["verdict"] = Verdict(finding["verdict"])
            finding["shows"] = tuple(Shown(**shown) for shown in finding["shows"])
        return cls(**fields | {"findings": tuple(Finding(**finding) for finding in fields["findings"])})


def examine(sql: str, site: Site) -> Examined:
    try:
        gold = Gold(sql, site.sandbox.run(sql), site)
    except QueryError as refusal:
        # A proof is meant to be pasted, so one that would write, or never end, is left out.
        proof = script(("The gold", sql)) if refusal.check == "error" else ""
        return Examined((as_finding(refusal.check, Proof(refusal.detail, proof)),), difficulty=difficulty_label(sql))
    gaps = ["The search for its ties ran out of its budget."] if gold.over_budget else []
    gaps += filter(None, (_run(gold, name) for name in CHECKS if name in REGISTERED and _applies(gold, name)))
    if gaps:
        gold.findings.append(as_finding("not-checked", Proof(" ".join(gaps), "")))
    difficulty = difficulty_of(gold.tree) if gold.tree and gold.sql == gold.written else difficulty_label(gold.written)
    return Examined(tuple(gold.findings), gold.answer.to_json(), gold.tree is not None and not gold.misread, difficulty)


def _run(gold: Gold, name: str) -> str | None:
    """Add the check's finding, if it has one. Returns why it could not tell, if it couldn't."""
    before = gold.over_budget
    try:
        proof = next(REGISTERED[name](gold), None)
    except Exception as error:  # Syntax that a check didn't foresee must not cost the other questions.
        return f"{name} failed on this query ({type(error).__name__})."
    if proof:
        gold.findings.append(as_finding(name, proof))
    return f"{name} ran out of its budget." if not proof and gold.over_budget > before else None


def _applies(gold: Gold, name: str) -> bool:
    if any(finding.verdict == Verdict.UNUSABLE for finding in gold.findings):
        return name in _EXPLAIN_NO_ANSWER
    # With random() in it, any two probes may differ, and would prove nothing.
    return CHECKS[name] == Verdict.UNUSABLE or name == "volatile" or not gold.uses_chance


def difficulty_label(sql: str) -> str | None:
    """Spider's difficulty label, if the query can be parsed."""
    tree = parse(sql)
    return None if tree is None else difficulty_of(tree)
