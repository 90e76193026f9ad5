"""Rank text-to-SQL systems by each score on Spider dev, and list the golds that they agree against.

    python -m benchmarks.systems SPIDER_FOLDER PREDICTIONS_FOLDER

PREDICTIONS_FOLDER has a .sql file for each system, with one query for each question of dev.json.
"""

import sys
import time
from pathlib import Path

import goldline
from goldline.schemas.scores import SCORE_MEANINGS

SIGNIFICANCE = 0.05


def print_ranking(result: goldline.ScoreResult) -> None:
    """Print a Markdown table of each system's scores, each with its rank."""
    sizes = [f"`{name}` ({score.questions})" for name, score in result.systems[0].scores.items()]
    print("| system", *sizes, "lucky |", sep=" | ")
    print("|---|" + "--:|" * (len(sizes) + 1))
    for system in result.rank():
        cells = []
        for name in SCORE_MEANINGS:
            score = system.scores[name]
            rank = 1 + sum(other.scores[name].correct > score.correct for other in result.systems)
            cells.append(f"{score.accuracy:.1%} ({rank})")
        print(f"| {system.name}", *cells, f"{system.count('lucky')} |", sep=" | ")
    for title, pairs in (("pairs", result.comparisons), ("neighbours", result.compare_neighbours())):
        print(sum(pair.adjusted_p_value < SIGNIFICANCE for pair in pairs), f"of {len(pairs)} {title} differ")


def print_outvoted_golds(audit: goldline.AuditResult) -> None:
    questions, findings = audit.questions.to_pylist(), audit.findings.to_pylist()
    for finding in findings:
        if finding["check"] == "models-disagree":
            question = questions[finding["position"]]
            checks = [other["check"] for other in findings if other["position"] == finding["position"]]
            print(f"\n{finding['position']} {checks}: {question['question']}")
            print(f"  gold:    {question['gold_sql']}\n  systems: {finding['suggestion']}")


def main(spider: Path, predictions: Path) -> None:
    systems = {path.stem: path for path in sorted(predictions.glob("*.sql"))}
    questions, databases = spider / "dev.json", spider / "database"
    start = time.process_time()
    result = goldline.score(questions, systems, databases, workers=1, cache=False)
    print(f"Scoring {len(systems)} systems from nothing took {time.process_time() - start:.0f} CPU seconds.\n")
    print_ranking(result)
    print_outvoted_golds(goldline.audit(questions, databases, predictions=systems, workers=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute())
