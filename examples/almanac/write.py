"""Generate the example's made-up corpus: an almanac of villages, with the problems that real corpora have."""

import json
import random
from pathlib import Path

STARTS = ["Al", "Bram", "Cor", "Dun", "El", "Fen", "Gar", "Hol", "Ise", "Kel", "Lin", "Mar", "Nor", "Or", "Pen", "Ros"]
MIDDLES = ["", "a", "en", "ing", "er", "ow"]
ENDS = ["bury", "combe", "dale", "field", "ford", "ham", "mere", "stead", "wick", "worth"]
WORDS = {
    "side": ["north", "south", "east", "west"],
    "land": ["a chalk ridge", "a salt marsh", "the old forest", "a slow river", "the high moor", "a deep lake"],
    "crop": ["barley", "flax", "apples", "hops", "oats", "plums", "beans", "rye"],
    "trade": ["weavers", "potters", "smiths", "boat builders", "millers", "bakers", "rope makers"],
    "building": ["bridge", "mill", "tower", "school", "market hall", "inn", "well"],
    "stuff": ["oak", "flint", "red brick", "grey stone", "slate"],
    "month": ["March", "April", "May", "June", "August", "September", "October"],
    "weather": ["a flood", "a long frost", "a dry summer", "a great wind", "deep snow"],
    "bird": ["herons", "larks", "rooks", "owls", "swifts", "geese"],
}
SENTENCES = [
    "{name} lies {few} miles {side} of {other}, beside {land}.",
    "About {many} people live in {name}, and {few} of its families are {trade}.",
    "The farms around {name} grow {crop}, which go to {other} in {month}.",
    "Its {building} was built of {stuff} in {year} by {trade} from {other}.",
    "In {year}, {weather} ruined the {crop} and closed the road to {other} for {few} weeks.",
    "Each {month} {name} holds a fair of {few} days, where {trade} sell their work.",
    "Walkers who go {side} from the {building} of {name} may see {bird} over {land}.",
    "The {trade} of {name} once had {few} workshops, and the last one closed in {year}.",
]


def village(draw: random.Random) -> str:
    return draw.choice(STARTS) + draw.choice(MIDDLES) + draw.choice(ENDS)


def sentence(form: str, name: str, draw: random.Random) -> str:
    numbers = {"few": draw.randint(2, 12), "many": draw.randint(8, 90) * 10, "year": draw.randint(1600, 1899)}
    return form.format(name=name, other=village(draw), **numbers, **{k: draw.choice(v) for k, v in WORDS.items()})


def main() -> None:
    draw, records = random.Random(7), []
    for name in list(dict.fromkeys(village(draw) for _ in range(800)))[:450]:
        lines = [sentence(form, name, draw) for form in [SENTENCES[0], *draw.sample(SENTENCES[1:], 7)]]
        records.append({"id": f"{name.lower()}@full", "text": " ".join(lines)})
        if draw.random() < 0.2:
            records.append({"id": f"{name.lower()}@brief", "text": " ".join(lines[:-1])})
    # Add exact duplicates, near duplicates, documents that are too short, and a quiz that quotes four documents.
    originals = draw.sample(records, 24)
    records += [{"id": f"mirror-{n}", "text": one["text"].upper()} for n, one in enumerate(originals[:8])]
    records += [{"id": f"reprint-{n}", "text": one["text"] + " Reprinted."} for n, one in enumerate(originals[8:20])]
    records += [{"id": "stub-1", "text": "To be written."}, {"id": "stub-2", "text": ""}, {"id": "stub-3"}]
    quiz = [{"question": f"Which village is this? {one['text'][:160]}"} for one in originals[20:]]
    for file, rows in (("villages.jsonl", records), ("quiz.jsonl", quiz)):
        Path(__file__).with_name(file).write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
