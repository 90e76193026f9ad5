"""Generate the example's data: made-up messages to a shop, each with three questions, some with deliberate errors.

    python examples/support/write.py

A message is made of three sentences, and each sentence determines the gold (correct) answer to one question.
"""

import itertools
import json
import random
from pathlib import Path

TOPICS = {
    "billing": ["I was charged twice for the {}.", "The invoice for my {} is wrong.", "Where is the refund for my {}?"],
    "delivery": ["My {} has not arrived.", "The {} went to the wrong address.", "When will you ship the {}?"],
    "repairs": ["The {} stopped working.", "My {} came with a crack in it.", "Can you fix a noisy {}?"],
}
THINGS = ["kettle", "lamp", "radio", "toaster", "fan"]
MOODS = [
    ["Thanks for your help.", "Hello, and no worries."],
    ["This is a bit tiresome.", "I had expected better."],
    ["This is an outrage!", "I am furious with you."],
]
URGENCY = {
    "I need this sorted today.": 1.0,
    "Please answer at once.": 1.0,
    "Soon would be good.": 0.4,
    "There is no hurry.": 0.0,
}
QUESTIONS = {
    "urgent": {"type": "noul", "instructions": "This needs an answer today."},
    "route": {
        "type": "choice",
        "instructions": "Who takes it?",
        "criteria": {"billing": "Payments", "delivery": "Shipping", "repairs": "Broken goods"},
    },
    "mood": {"type": "score", "instructions": "How upset?", "criteria": ["calm", "annoyed", "angry"]},
}
ROWS = 300


def main() -> None:
    rng, records = random.Random(7), []
    problems = [(topic, text.format(thing)) for topic, texts in TOPICS.items() for text in texts for thing in THINGS]
    moods = [(level, text) for level, texts in enumerate(MOODS) for text in texts]
    for (topic, problem), (level, mood), urgency in rng.sample(list(itertools.product(problems, moods, URGENCY)), ROWS):
        urgent = {"probabilities": {"true": URGENCY[urgency], "false": 1 - URGENCY[urgency]}}
        gold = {"route": {"label": topic}, "mood": {"label": str(level)}, "urgent": urgent}
        state, workflow = {"message": f"{problem} {mood} {urgency}"}, rng.choice(["chat", "email"])
        records.append(
            {"id": f"m{len(records)}", "workflow": workflow, "state": state, "questions": QUESTIONS, "gold": gold}
        )
    # Break three records: an unknown label, probabilities that don't sum to 1, and a score without criteria.
    records[-1]["gold"] = {"route": {"label": "sales"}}
    records[-2]["gold"] = {"urgent": {"probabilities": {"true": 0.9, "false": 0.6}}}
    records[-3]["questions"] = QUESTIONS | {"mood": {"type": "score", "instructions": "How upset?"}}
    lines = "".join(json.dumps(record) + "\n" for record in records)
    Path(__file__).with_name("messages.jsonl").write_text(lines, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
