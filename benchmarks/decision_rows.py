"""Generate decision rows that are as varied as a help desk's tickets, for benchmarks/decisions_build.py."""

import csv
import json
import random
from itertools import accumulate
from pathlib import Path
from typing import Any

COMMON_WORDS = (
    "I the my to a it is and for you not have was on this can of in that card order please with be why account when "
    "how been but do refund payment still has need delivery charged broken help today again can't didn't café €20"
)
SYLLABLES = "ing er re con ment pro de tion al ex in ly ter ca ble port sh st an or mi lo ver un"
RARE_WORDS = 30_000
WORKFLOWS = 20
"""Each workflow asks its own three questions."""
INTENTS = 23
"""The number of labels of the plain table, which is that of examples/banking77.yaml."""
REPEATED_SHARE = 0.01
"""The share of messages that repeat an earlier one, and so become duplicates or leaks."""


class TicketGenerator:
    """Makes up tickets, whose words follow Zipf's law. It gives the same ones every time."""

    def __init__(self) -> None:
        self._random = random.Random(0)
        syllables = SYLLABLES.split()
        rare_words = ["".join(self._random.choices(syllables, k=self._random.randint(2, 4))) for _ in range(RARE_WORDS)]
        self._words = COMMON_WORDS.split() + rare_words
        self._cumulative_weights = list(accumulate(1 / rank for rank in range(1, len(self._words) + 1)))
        self._questions = [self._make_questions() for _ in range(WORKFLOWS)]
        self._intents = [f"{self._make_phrase(2)} {number}".replace(" ", "_") for number in range(INTENTS)]
        self._earlier_message = "Hello."

    def write_records(self, path: Path, count: int) -> None:
        """Write JSON lines with a JSON state, three questions, two gold labels and one gold distribution."""
        with path.open("w", encoding="utf-8") as file:
            for number in range(count):
                file.write(json.dumps(self._make_record(number), ensure_ascii=False) + "\n")

    def write_table(self, path: Path, count: int) -> None:
        """Write a CSV file of texts and labels."""
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["text", "category"])
            writer.writerows([self._make_message(), self._random.choice(self._intents)] for _ in range(count))

    def _make_record(self, number: int) -> dict[str, Any]:
        workflow = self._random.randrange(WORKFLOWS)
        questions = self._questions[workflow]
        urgency = self._random.randint(0, 10)
        gold = {
            "route": {"label": self._random.choice(list(questions["route"]["criteria"]))},
            "mood": {"label": str(self._random.randrange(3))},
            "urgent": {"probabilities": {"true": urgency / 10, "false": (10 - urgency) / 10}},
        }
        state = {"message": self._make_message(), "plan": self._random.choice(["free", "plus", "business"])}
        return {"id": f"t{number}", "workflow": f"desk{workflow}", "state": state, "questions": questions, "gold": gold}

    def _make_questions(self) -> dict[str, Any]:
        teams = {f"team_{number}": self._make_phrase(3) for number in range(self._random.randint(3, 6))}
        return {
            "urgent": {"type": "noul", "instructions": f"{self._make_phrase(6)}."},
            "route": {"type": "choice", "instructions": f"{self._make_phrase(5)}?", "criteria": teams},
            "mood": {"type": "score", "instructions": "How upset?", "criteria": ["calm", "annoyed", "angry"]},
        }

    def _make_message(self) -> str:
        if self._random.random() >= REPEATED_SHARE:
            sentences = [self._make_sentence() for _ in range(self._random.randint(1, 3))]
            if self._random.random() < 0.2:
                sentences.append(f"Order #{self._random.randrange(10**6)}, {self._random.randrange(10**4) / 100:.2f}.")
            self._earlier_message = " ".join(sentences)
        return self._earlier_message

    def _make_sentence(self) -> str:
        clauses = [self._make_phrase(self._random.randint(3, 9)) for _ in range(self._random.choice([1, 1, 2]))]
        return ", ".join(clauses).capitalize() + self._random.choice("..?!")

    def _make_phrase(self, length: int) -> str:
        return " ".join(self._random.choices(self._words, cum_weights=self._cumulative_weights, k=length))
