"""Duplicates, near duplicates and leaks between splits in text datasets."""

import random
import re
from collections import defaultdict

import pytest

from tests.corpus import documents, jaccard, prose
from tests.shop import ledger, outcomes, question


def edited_copy(units, random_unit, low, high, rng):
    """Return a copy with random units replaced, whose Jaccard similarity to the original is in [low, high)."""
    while True:
        copy = list(units)
        while jaccard(units, copy) >= high:
            copy[rng.randrange(len(copy))] = random_unit()
        if jaccard(units, copy) >= low:
            return copy


@pytest.mark.parametrize("script", ["spaced", "unspaced"])
def test_copies_with_similarity_090_are_dropped_and_those_under_050_are_kept(corpus, script):
    rng = random.Random(3)
    separator = " " if script == "spaced" else ""

    def random_unit():
        return prose(rng.random(), 1) if script == "spaced" else chr(rng.randrange(0x4E00, 0x5E00))

    records = []
    for n in range(300):
        units = [random_unit() for _ in range(rng.choice([100, 200, 400]))]
        low, high = (0.89, 0.92) if n % 3 else (0.44, 0.5)
        copy = edited_copy(units, random_unit, low, high, rng)
        records += [{"id": f"{n}-{side}", "text": separator.join(text)} for side, text in (("a", units), ("b", copy))]
    dataset = corpus.build(records, split={"validation": 0.2, "test": 0.2})
    entries = ledger(dataset)
    dropped = [sum(bool(entries[f"{n}-{side}"]["reason"]) for side in "ab") for n in range(300)]
    assert set(dropped[::3]) == {0}
    assert max(dropped) == 1
    assert sum(dropped) >= 0.98 * 200
    assert dataset.manifest.reasons.keys() == {"leak", "near-duplicate"}
    assert not corpus.build(records, text={"near_duplicates": False}).manifest.reasons


def test_the_threshold_separates_pairs_that_are_just_above_it_from_those_just_below(corpus):
    # Each text has 180 5-grams. Sharing 162 of them gives 0.818, and sharing 158 gives 0.782.
    records = []
    for n in range(400):
        shared = prose(n, 166 if n % 2 else 162)
        records += [{"id": f"{n}{side}", "text": f"{shared} {prose((n, side), 18 if n % 2 else 22)}"} for side in "ab"]
    dropped = {int(name[:-1]): entry for name, entry in ledger(corpus.build(records)).items() if entry["reason"]}
    assert all(n % 2 and "0.82" in entry["detail"] for n, entry in dropped.items())
    assert len(dropped) >= 0.98 * 200


def test_pages_of_one_template_are_kept_though_some_of_their_estimates_exceed_the_threshold(corpus):
    pages = [{"text": f"{prose('template', 300)} {prose(n, 50)}"} for n in range(500)]
    assert not corpus.build(pages, split={"validation": 0.1, "test": 0.1}).manifest.reasons


@pytest.mark.parametrize("kind", ["sql", "traces", "decisions"])
def test_every_kind_can_turn_the_near_check_on(shop, corpus, kind):
    def record(number, text):
        if kind == "sql":
            return question(text, f"SELECT count(*) + {number} FROM orders")
        if kind == "traces":
            return {"messages": [{"role": "user", "content": text}, {"role": "assistant", "content": "Yes."}]}
        return {"text": text, "label": "ab"[number % 2]}

    texts = [prose(1, 41), prose(2, 40), prose(2, 41), f"{prose(3, 40)} > 5", f"{prose(3, 40)} < 5", prose(1, 40)]
    *train, test = [record(number, text) for number, text in enumerate(texts)]
    keys = {"kind": kind, kind: {"near_duplicates": True}}
    if kind == "decisions":
        keys[kind] |= {"state": "text", "label": "label"}
    project = shop if kind == "sql" else corpus
    assert project.build(train, [test], **keys).manifest.reasons == {"leak": 1, "near-duplicate": 1}


def test_in_a_chain_of_small_changes_every_dropped_row_resembles_a_kept_row(corpus):
    words = prose(1, 2000).split()
    texts = {f"w{n}": words[10 * n :][:300] for n in range(150)}
    entries = ledger(corpus.build([{"id": name, "text": " ".join(text)} for name, text in texts.items()]))
    kept_for_dropped = {name: entry["detail"].rpartition(":")[2] for name, entry in entries.items() if entry["reason"]}
    assert 75 < len(kept_for_dropped) < 140
    assert all(entries[kept]["fate"] == "train" for kept in kept_for_dropped.values())
    assert min(jaccard(texts[name], texts[kept]) for name, kept in kept_for_dropped.items()) >= 0.8


def test_copies_are_found_among_many_pages_of_one_template(corpus):
    pages = [{"id": f"p{n}", "text": f"{prose('template', 200)} {prose(n, 100)}"} for n in range(600)]
    copies = [{"id": f"c{n}", "text": f"{page['text']} {prose(-n - 1, 15)}"} for n, page in enumerate(pages[:100])]
    assert corpus.build(pages + copies).manifest.reasons == {"near-duplicate": 100}


def test_a_copy_of_a_held_out_row_is_a_leak_even_if_that_row_was_filtered_out(corpus):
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
    entries = corpus.build(train, test, where="id != 't3'").ledger().to_pylist()
    assert [entry["reason"] for entry in entries] == ["leak"] * 4 + [None, None, None, "where", None]
    assert [re.sub(r"\d\.\d\d", "N", entry["detail"]) for entry in entries[:4]] == [
        "Also in test, as test.jsonl:t1",
        "Nearly the same (about N) as test.jsonl:t2, in test",
        "Nearly the same (about N) as test.jsonl:t3, in test (itself dropped: where)",
        "Another version of it is in test, as test.jsonl:other@1",
    ]


def test_a_plain_id_leaks_to_its_versions_and_an_id_may_begin_with_the_separator(corpus):
    train = [{"id": name, "text": prose(name + "a")} for name in ("x", "y@1", "@me", "same")]
    test = [{"id": name, "text": prose(name + "b")} for name in ("x@2", "y", "@you", "same")]
    assert corpus.build(train, test).ledger()["reason"].to_pylist()[:4] == ["leak", "leak", None, None]


def test_versions_of_a_document_are_not_near_duplicates_but_rows_with_equal_ids_are(corpus):
    names = {"a": 1, "a@2": 1, "a@3": 1, "b": 2}
    records = [{"id": name, "text": f"{prose(seed, 200)} {name}"} for name, seed in names.items()]
    outcome = outcomes(corpus.build([*records, {"id": "b", "text": prose(2, 200)}]))
    assert [outcome[name] for name in ("a", "a@2", "a@3")] == ["train"] * 3
    assert sorted([outcome["b"], outcome["b#2"]]) == ["near-duplicate", "train"]


def test_no_row_moves_when_the_corpus_doubles(corpus):
    def records(numbers):
        return [*documents(numbers), *({"text": prose(-n - 1)} for n in numbers)]

    shares = {"validation": 0.2, "test": 0.2}
    before = outcomes(corpus.build(records(range(100)), split=shares))
    after = outcomes(corpus.build(records(range(200))[::-1], split=shares))
    assert set(before.values()) == {"train", "validation", "test"}
    assert {name: after[name] for name in before} == before


def test_no_article_of_onestop_occurs_in_two_splits(corpus, shared_data):
    dataset = corpus.build(
        sources=[str(shared_data / "text/parallel_onestop.jsonl")], split={"validation": 0.2, "test": 0.2}
    )
    splits = defaultdict(set)
    for split in ("train", "validation", "test"):
        for base in dataset.rows(split)["base_id"].to_pylist():
            splits[base].add(split)
    assert len(splits) == 189
    assert {frozenset(article_splits) for article_splits in splits.values()} == {
        frozenset([split]) for split in ("train", "validation", "test")
    }
