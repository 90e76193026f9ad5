"""Generate the example's data: made-up chats with the help desk of a ferry company, a few with deliberate faults.

    python examples/ferry/write.py

Each fact is asked for in several ways, so a held-out question is a new wording of something that train answers.
"""

import json
from pathlib import Path

SYSTEM = "You answer questions for Gull Ferries."
ISLANDS = {
    "Norra": {"pier": 1, "minutes": 25, "fare": 6, "last": "9 pm"},
    "Skelby": {"pier": 2, "minutes": 40, "fare": 9, "last": "7 pm"},
    "Tarn": {"pier": 3, "minutes": 55, "fare": 12, "last": "6 pm"},
    "Vesk": {"pier": 4, "minutes": 90, "fare": 18, "last": "4 pm"},
}
QUESTIONS_BY_ANSWER = {
    "Ferries to {island} leave from pier {pier}.": [
        "Where does the ferry to {island} leave from?",
        "Which pier do I need for {island}?",
        "I'm going to {island}. Where do I board?",
        "Where can I catch the boat to {island}?",
        "Which pier does the {island} ferry use?",
        "I can't find the boat to {island}.",
    ],
    "The crossing to {island} takes {minutes} minutes.": [
        "How long is the trip to {island}?",
        "How long does the ferry to {island} take?",
        "Is it a long way to {island}?",
        "How many minutes is the crossing to {island}?",
        "What's the travel time to {island}?",
        "How long will I be on the boat to {island}?",
    ],
    "A ticket to {island} costs {fare} euros.": [
        "How much is a ticket to {island}?",
        "What's the fare to {island}?",
        "What does it cost to get to {island}?",
        "Is the ferry to {island} expensive?",
        "How much do I pay for {island}?",
        "Tell me the price of the {island} boat.",
    ],
    "The last ferry to {island} leaves at {last}.": [
        "When is the last ferry to {island}?",
        "How late can I go to {island}?",
        "What time does the last boat to {island} leave?",
        "Can I still get to {island} in the evening?",
        "When do ferries to {island} stop for the day?",
        "What's the latest departure for {island}?",
    ],
}


def chat(name: str, question: str, answer: str) -> dict[str, object]:
    turns = [("system", SYSTEM), ("user", question), ("assistant", answer)]
    return {"id": name, "messages": [{"role": role, "content": content} for role, content in turns]}


def main() -> None:
    records = []
    for island, facts in ISLANDS.items():
        for answer, questions in QUESTIONS_BY_ANSWER.items():
            for question in questions:
                texts = (text.format(island=island, **facts) for text in (question, answer))
                records.append(chat(f"chat-{len(records):02}", *texts))
    records += [
        records[0] | {"id": "a-copy"},
        chat("no-reply", "Do you take bicycles?", ""),
        chat("bad-reply", "Is there a ferry to Tarn today?", "Look it up yourself.") | {"label": False},
        {"id": "alpaca", "system": SYSTEM, "instruction": "Where do you sail?", "output": f"To {', '.join(ISLANDS)}."},
    ]
    lines = "".join(json.dumps(record) + "\n" for record in records)
    Path(__file__).with_name("chats.jsonl").write_text(lines, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
