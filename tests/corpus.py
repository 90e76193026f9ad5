"""Made-up documents, and ways to build them."""

import json
import random
import string

import goldline

_draw = random.Random(0)
WORDS = ["".join(_draw.choices(string.ascii_lowercase, k=_draw.randint(2, 11))) for _ in range(5000)]


def prose(seed, words=60):
    return " ".join(random.Random(str(seed)).choices(WORDS, k=words))


def documents(numbers, words=60):
    return [{"id": f"d{n}", "text": prose(n, words)} for n in numbers]


def jaccard(left, right):
    """Of the runs of five, in two sequences of words or characters."""
    a, b = ({tuple(one[n : n + 5]) for n in range(len(one) - 4)} for one in (left, right))
    return len(a & b) / len(a | b)


class Corpus:
    def __init__(self, folder):
        self.folder = folder
        self.dataset = folder / ".goldline" / "corpus"
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, name, records):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join((one if isinstance(one, str) else json.dumps(one)) + "\n" for one in records))
        return path

    def recipe(self, train=None, test=None, training=None, **keys):
        sources = [{"path": self.write("train.jsonl", train).name}] if train is not None else []
        sources += [{"path": self.write("test.jsonl", test).name, "split": "test"}] if test is not None else []
        recipe = {"name": "corpus", "kind": "text", "sources": sources, "split": {"validation": 0, "test": 0}}
        recipe |= {"tokenizer": {"train": 300}, "workers": 1, **keys} | ({"train": training} if training else {})
        path = self.folder / "recipe.yaml"
        path.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in recipe.items()))
        return path

    def build(self, *records, **keys):
        return goldline.build(self.recipe(*records, **keys))


def ids_of(dataset, split="train"):
    """Each row's tokens, by its id."""
    tokens, offsets = dataset.tokens(split), dataset.offsets(split)
    names = dataset.rows(split, ["row_id"])["row_id"].to_pylist()
    return {name: tokens[offsets[n] : offsets[n + 1]].tolist() for n, name in enumerate(names)}
