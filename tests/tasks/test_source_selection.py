"""A source's own `where` and `limit`."""

import pytest

from goldline.cli.datasets import show
from goldline.errors import InputError
from goldline.report.pages import write_report


def notes(numbers, prefix="a"):
    return [{"id": f"{prefix}{n}", "text": f"Shelf {n} holds {n * 7} books.", "shelf": n} for n in numbers]


def kept_shelves(dataset, split="train"):
    return set(dataset.rows(split, ["shelf"])["shelf"].to_pylist())


def test_where_and_limit_apply_to_their_own_source_and_are_shown(corpus, capsys):
    corpus.write("a-1.jsonl", notes(range(20)))
    corpus.write("a-2.jsonl", notes(range(20, 40)))
    corpus.write("b.jsonl", notes(range(101, 111), "b"))
    sources = [{"path": "a-*.jsonl", "where": "shelf % 2 = 0", "limit": 5, "weight": 3}, "b.jsonl"]
    dataset = corpus.build(sources=sources, where="shelf != 110", gates={"max_dropped": 0.65})
    assert dataset.manifest.reasons == {"where": 21, "limit": 15}
    sample = kept_shelves(dataset) - set(range(101, 110))
    assert len(sample) == 5
    assert sample < set(range(0, 40, 2))

    show(dataset.address)
    write_report(dataset, None, corpus.folder / "report.html")
    for text in (capsys.readouterr().out, (corpus.folder / "report.html").read_text()):
        assert "where shelf % 2 = 0, limit 5, weight 3 (75.0% of" in text
        assert "weight 1 (25.0% of" in text


def test_the_sample_survives_reordering_new_ids_copies_and_growth(corpus, small_shards):
    def sample(records, limit=20):
        corpus.write("a.jsonl", records)
        return kept_shelves(corpus.build(sources=[{"path": "a.jsonl", "limit": limit}]))

    first = sample(notes(range(400)))
    assert len(first) == 20
    assert sample(notes(reversed(range(400)), "x") + notes(range(400), "y")) == first
    grown = sample(notes(range(500)))
    assert len(grown) == 20
    assert min(grown - first) >= 400
    assert sample(notes(range(500)), limit=30) > grown


def test_a_row_beyond_the_limit_guards_its_split_and_displaces_no_other_row(corpus):
    corpus.write("test.jsonl", notes(range(10), "t"))
    corpus.write("big.jsonl", notes(range(10, 40)))
    corpus.write("small.jsonl", notes(range(40), "b"))
    sources = [{"path": "test.jsonl", "split": "test", "limit": 2}, {"path": "big.jsonl", "limit": 3}, "small.jsonl"]
    dataset = corpus.build(sources=sources)
    assert dataset.manifest.rows["test"] == 2
    assert kept_shelves(dataset) == set(range(10, 40))
    assert dataset.manifest.reasons == {"limit": 8 + 27, "leak": 10, "duplicate": 3}


def test_a_where_that_fails_or_empties_its_source_is_reported(corpus):
    corpus.write("a.jsonl", notes(range(5)))
    corpus.write("b.jsonl", [{"text": "This one has no shelf."}])
    dataset = corpus.build(sources=["a.jsonl", {"path": "b.jsonl", "where": "shelf > 1"}])
    assert dataset.warnings == ["No row of b.jsonl is left after the filters. Check its source's `where`: shelf > 1"]
    with pytest.raises(InputError, match=r"recipe\.yaml:3: `where` fails.*shelve"):
        corpus.build(sources=["a.jsonl", {"path": "b.jsonl", "where": "shelve > 1"}])
