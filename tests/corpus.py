"""Documents of random words, and a project folder in which tests build text datasets from them."""

import json
import random
import string

import goldline

_rng = random.Random(0)
WORDS = ["".join(_rng.choices(string.ascii_lowercase, k=_rng.randint(2, 11))) for _ in range(5000)]


def prose(seed, words=60):
    """Return a text of random words. The same seed always gives the same text."""
    return " ".join(random.Random(str(seed)).choices(WORDS, k=words))


def documents(numbers, words=60):
    """Return a distinct record for each number, with the id `d<number>`."""
    return [{"id": f"d{n}", "text": prose(n, words)} for n in numbers]


def jaccard(left, right):
    """Return the Jaccard similarity of the 5-grams of two sequences of words or characters."""
    left_grams, right_grams = _five_grams(left), _five_grams(right)
    return len(left_grams & right_grams) / len(left_grams | right_grams)


def _five_grams(units):
    return {tuple(units[start : start + 5]) for start in range(len(units) - 4)}


class Corpus:
    """A project folder in which a test writes records and builds a text dataset."""

    def __init__(self, folder):
        self.folder = folder
        self.dataset = folder / ".goldline" / "corpus"
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, name, records):
        """Write records as JSON Lines, and return the path. A string is written as it is, to allow malformed lines."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = [record if isinstance(record, str) else json.dumps(record) for record in records]
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    def recipe(self, train=None, test=None, training=None, **keys):
        """Write the records and a recipe for them, with one key on each line, and return the recipe's path.

        `train` and `test` are records. `training` is the recipe's `train` section, and `keys` are other top-level keys.
        """
        sources = []
        if train is not None:
            sources.append({"path": self.write("train.jsonl", train).name})
        if test is not None:
            sources.append({"path": self.write("test.jsonl", test).name, "split": "test"})
        recipe = {"name": "corpus", "kind": "text", "sources": sources, "split": {"validation": 0, "test": 0}}
        recipe |= {"tokenizer": {"train": 300}, "workers": 1, **keys}
        if training:
            recipe["train"] = training
        path = self.folder / "recipe.yaml"
        path.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in recipe.items()))
        return path

    def build(self, *records, **keys):
        """Write a recipe as `recipe` does, build it, and return the dataset."""
        return goldline.build(self.recipe(*records, **keys))


def token_ids_by_row(dataset, split="train"):
    """Map the id of each row in a split to its token ids."""
    tokens, offsets = dataset.tokens(split), dataset.offsets(split)
    row_ids = dataset.rows(split, ["row_id"])["row_id"].to_pylist()
    return {row_id: tokens[offsets[n] : offsets[n + 1]].tolist() for n, row_id in enumerate(row_ids)}
