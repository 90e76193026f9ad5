"""Made-up decisions, and a function that builds a dataset from decisions."""

import json

import goldline

COLOURS = ["blue", "green", "red"]
QUESTIONS = {
    "warm": {"type": "noul", "instructions": "It is warm."},
    "colour": {
        "type": "choice",
        "instructions": "Which?",
        "criteria": {"red": "Blood", "blue": "Sky", "green": "", "pink": None},
    },
    "size": {"type": "score", "instructions": "How big?", "criteria": ["small", "middling", "large"]},
}


def decision(number, **changes):
    """Return a valid record whose gold can be learned from its state. `changes` replace its fields."""
    colour, size = COLOURS[number % 3], number // 3 % 2
    gold = {"colour": {"label": colour}, "warm": {"label": colour == "red"}}
    gold["size"] = {"probabilities": {"0": 0.7, "1": 0.3} if size else {"2": 1}}
    state = {"thing": f"{'tiny' if size else 'huge'} {colour}", "number": number}
    return {
        "id": f"d{number}",
        "workflow": "ab"[number % 2],
        "state": state,
        "questions": QUESTIONS,
        "gold": gold,
    } | changes


def build_decisions(folder, train, validation=None, test=None, context=256, **keys):
    """Write the records to `folder` and build them. `keys` are added to the recipe."""
    folder.mkdir(exist_ok=True)
    sources = []
    for split, records in (("train", train), ("validation", validation), ("test", test)):
        if records:
            (path := folder / f"{split}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
            sources.append({"path": str(path), "split": split})
    recipe = {
        "name": "decisions",
        "kind": "decisions",
        "sources": sources,
        "tokenizer": {"train": 400, "context": context},
    }
    return goldline.build(recipe | keys, store=folder / "store", workers=1)
