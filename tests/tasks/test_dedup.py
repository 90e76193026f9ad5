import random
import re
from collections import defaultdict

import pytest

from tests.corpus import documents, jaccard, prose
from tests.shop import ledger, outcomes


def edited(units, fresh, low, high, draw):
    """A copy with scattered changes, whose similarity lies in the range."""
    while True:
        copy = list(units)
        while jaccard(units, copy) >= high:
            copy[draw.randrange(len(copy))] = fresh()
        if jaccard(units, copy) >= low:
            return copy


@pytest.mark.parametrize("script", ["spaced", "unspaced"])
def test_planted_copies_at_090_are_found_and_none_under_050_is_dropped(corpus, script):
    draw, joint = random.Random(3), " " if script == "spaced" else ""

    def fresh():
        return prose(draw.random(), 1) if script == "spaced" else chr(draw.randrange(0x4E00, 0x5E00))

    records = []
    for n in range(300):
        units = [fresh() for _ in range(draw.choice([100, 200, 400]))]
        copy = edited(units, fresh, *((0.89, 0.92) if n % 3 else (0.44, 0.5)), draw)
        records += [{"id": f"{n}-{side}", "text": joint.join(text)} for side, text in (("a", units), ("b", copy))]
    dataset = corpus.build(records, split={"validation": 0.2, "test": 0.2})
    lines = ledger(dataset)
    dropped = [sum(bool(lines[f"{n}-{side}"]["reason"]) for side in "ab") for n in range(300)]
    assert set(dropped[::3]) == {0}
    assert max(dropped) == 1
    assert sum(dropped) >= 0.98 * 200
    assert dataset.manifest.reasons.keys() == {"leak", "near-duplicate"}
    assert not corpus.build(records, text={"near_duplicates": False}).manifest.reasons


def test_a_chain_of_small_changes_drops_a_row_only_for_one_that_stays(corpus):
    words = prose(1, 2000).split()
    texts = {f"w{n}": words[10 * n :][:300] for n in range(150)}
    lines = ledger(corpus.build([{"id": name, "text": " ".join(text)} for name, text in texts.items()]))
    gone = {name: line["detail"].rpartition(":")[2] for name, line in lines.items() if line["reason"]}
    assert 75 < len(gone) < 140
    assert all(lines[stayed]["fate"] == "train" for stayed in gone.values())
    assert min(jaccard(texts[name], texts[stayed]) for name, stayed in gone.items()) > 0.65


def test_copies_are_found_among_many_pages_of_one_template(corpus):
    pages = [{"id": f"p{n}", "text": f"{prose('template', 200)} {prose(n, 100)}"} for n in range(600)]
    copies = [{"id": f"c{n}", "text": f"{page['text']} {prose(-n - 1, 15)}"} for n, page in enumerate(pages[:100])]
    assert corpus.build(pages + copies).manifest.reasons == {"near-duplicate": 100}


def test_the_held_out_copy_stays_and_counts_even_if_it_was_filtered(corpus):
    train = [
        {"id": "exact", "text": prose(1).upper().replace(" ", "\n\u200b ")},
        {"id": "near", "text": f"{prose(2, 200)} more"},
        {"id": "near-filtered", "text": f"{prose(3, 200)} more"},
        {"id": "other@2", "text": prose(5)},
        {"id": "t1", "text": prose(6)},
    ]
    test = [
        {"id": name, "text": prose(n, words)}
        for name, n, words in (("t1", 1, 60), ("t2", 2, 200), ("t3", 3, 200), ("other@1", 4, 60))
    ]
    lines = corpus.build(train, test, where="id != 't3'").ledger().to_pylist()
    assert [line["reason"] for line in lines] == ["leak"] * 4 + [None, None, None, "where", None]
    assert [re.sub(r"\d\.\d\d", "N", line["detail"]) for line in lines[:4]] == [
        "Also in test, as test.jsonl:t1",
        "Nearly the same (about N) as test.jsonl:t2, in test",
        "Nearly the same (about N) as test.jsonl:t3, in test (itself dropped: where)",
        "Another version of it is in test, as test.jsonl:other@1",
    ]


def test_a_plain_id_leaks_to_its_versions_and_an_id_may_begin_with_the_separator(corpus):
    train, test = (
        [{"id": name, "text": prose(name + side)} for name in names]
        for side, names in (("a", ["x", "y@1", "@me", "same"]), ("b", ["x@2", "y", "@you", "same"]))
    )
    assert corpus.build(train, test).ledger()["reason"].to_pylist()[:4] == ["leak", "leak", None, None]


def test_versions_of_a_document_are_no_near_duplicates_but_equal_ids_are(corpus):
    names = {"a": 1, "a@2": 1, "a@3": 1, "b": 2}
    records = [{"id": name, "text": f"{prose(seed, 200)} {name}"} for name, seed in names.items()]
    found = outcomes(corpus.build([*records, {"id": "b", "text": prose(2, 200)}]))
    assert [found[name] for name in ("a", "a@2", "a@3")] == ["train"] * 3
    assert sorted([found["b"], found["b#2"]]) == ["near-duplicate", "train"]


def test_no_row_moves_when_the_corpus_doubles(corpus):
    def records(numbers):
        return [*documents(numbers), *({"text": prose(-n - 1)} for n in numbers)]

    shares = {"validation": 0.2, "test": 0.2}
    before = outcomes(corpus.build(records(range(100)), split=shares))
    after = outcomes(corpus.build(records(range(200))[::-1], split=shares))
    assert set(before.values()) == {"train", "validation", "test"}
    assert {name: after[name] for name in before} == before


def test_no_article_of_onestop_stands_in_two_splits(corpus, shared_data):
    dataset = corpus.build(
        sources=[str(shared_data / "text/parallel_onestop.jsonl")], split={"validation": 0.2, "test": 0.2}
    )
    splits = defaultdict(set)
    for split in ("train", "validation", "test"):
        for base in dataset.rows(split)["base_id"].to_pylist():
            splits[base].add(split)
    assert len(splits) == 189
    assert {frozenset(found) for found in splits.values()} == {
        frozenset([one]) for one in ("train", "validation", "test")
    }
