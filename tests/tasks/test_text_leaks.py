"""Disguised copies of held-out documents are dropped from train, and documents that only look alike are kept."""

import random

import pytest

from tests.corpus import prose
from tests.shop import ledger

FOOTER = prose("footer", 300)


def chinese(seed, length):
    rng = random.Random(str(seed))
    return "".join(chr(rng.randrange(0x4E00, 0x9000)) for _ in range(length))


def part(text, start, stop):
    """Return the words of a text from one fraction of its length to another."""
    words = text.split()
    return " ".join(words[int(start * len(words)) : int(stop * len(words))])


def retyped(text, rng):
    """Return the same words in another case, with other spacing, quotes and sentence punctuation."""
    forms = ["{}", "{}", "{},", "{}.\n", "“{}”", "{}?  ", "\u00a0{};"]
    return " ".join(rng.choice(forms).format(rng.choice([word, word.upper()])) for word in text.split())


def leaking_cases(seed):
    """Yield a name, a held-out text, and the train texts that give it away."""
    rng = random.Random(seed)

    def text(length):
        return prose(rng.random(), length)

    def around(inner, length=400):
        return f"{text(rng.randint(0, length))} {inner} {text(length)}"

    for length in (1, 3, 12, 200):
        yield f"retyped-{length}", (held_out := f"{text(length)}x{seed}"), [retyped(held_out, rng) + "?"]
    yield "apostrophe", f"Don’t top-up {seed}x", [f"dont top up {seed}x."]
    yield "inside", (held_out := text(rng.randint(60, 400))), [around(retyped(held_out, rng))]
    yield "first-half", (held_out := text(rng.randint(40, 400))), [part(held_out, 0, 0.5)]
    yield "excerpt", (held_out := text(2000)), [part(held_out, 0.5, 0.51)]
    yield "footer", (held_out := text(rng.randint(30, 200))), [f"{held_out} {text(60)}"]
    yield "needle", (held_out := text(rng.randint(20, 30))), [around(held_out, 3300)]
    yield "most", (held_out := text(300)), [around(part(held_out, 0.3, 0.9))]
    yield "quoted", (held_out := text(200)), [around(held_out.replace(" ", "\n> ", 100))]
    yield "under-a-footer", f"{(own := text(rng.randint(30, 90)))} {FOOTER}", [around(own)]
    yield "unspaced", (held_out := chinese(seed, 60)), [chinese(-seed - 1, 500) + held_out + "。", held_out[:30]]
    held_out = text(100)
    yield "widely-copied", held_out, [*(around(held_out, 80) for _ in range(25)), part(held_out, 0, 0.5)]
    years = [rng.randrange(10**6) for _ in range(60)]
    yield "thai-spacing", " ".join(f"ปี {year}" for year in years), [around(" ".join(f"ปี{year}" for year in years))]


def look_alike_cases(seed):
    """Yield a name, a held-out text, and train texts that resemble it but say something else."""
    rng = random.Random(f"other {seed}")

    def text(length):
        return prose(rng.random(), length)

    for one, other in [("> 5", "< 5"), ("-1", "1"), ("1.5", "15"), ("C++", "C"), ("x * y", "x / y")]:
        for before, after in [(1, 0), (0, 30), (30, 0), (40, 40)]:
            form = f"{text(before)} {{}} {text(after)}"
            yield f"sign {one} {before} {after}", form.format(one), [form.format(other)]
    form = f"{text(20)} {{}} {text(5)}"
    yield "sign-inside", form.format("> 5"), [f"{text(99)} {form.format('< 5')} {text(99)}"]
    yield "footer", f"{text(50)} {FOOTER}", [f"{text(50)} {FOOTER}" for _ in range(12)]
    header = text(150)
    yield "header", f"{header} {text(40)}", [header, *(f"{header} {text(500)}" for _ in range(12))]
    header = text(90)
    yield "nearly-bare-header", f"{header} {text(1)}", [f"{header} {text(100)}" for _ in range(12)]
    yield "one-paragraph", (held_out := text(300)), [f"{text(200)} {part(held_out, 0.1, 0.4)}"]
    yield "one-phrase", (held_out := text(12)), [f"{text(99)} {held_out}"]
    yield "unspaced", (shared := chinese(f"a{seed}", 30)) + chinese(f"b{seed}", 90), [chinese(f"c{seed}", 90) + shared]


def as_records(cases):
    train, test = [], []
    for name, held_out, texts in cases:
        test.append({"id": name, "text": held_out})
        train += [{"id": f"{name}/{number}", "text": text} for number, text in enumerate(texts)]
    return train, test


def fates(dataset):
    return {name: (entry["reason"], entry["detail"]) for name, entry in ledger(dataset).items()}


def test_every_disguised_copy_is_found_and_every_look_alike_kept_on_any_partitions(corpus, monkeypatch):
    copies, copied = as_records(
        (f"leak {seed} {name}", *rest) for seed in range(3) for name, *rest in leaking_cases(seed)
    )
    others, resembled = as_records(
        (f"other {seed} {name}", *rest) for seed in range(3) for name, *rest in look_alike_cases(seed)
    )
    train, test = copies + others, copied + resembled
    found = fates(corpus.build(train, test))
    assert {name for name, (reason, _) in found.items() if reason} == {row["id"] for row in copies}
    for row in copies:
        reason, detail = found[row["id"]]
        assert reason == "leak"
        assert f"test.jsonl:{row['id'].partition('/')[0]}" in detail

    monkeypatch.setattr("goldline.sources.chunks.boundaries.MAX_SHARD_BYTES", 60_000)
    monkeypatch.setattr("goldline.engine.shuffle.PARTITION_ROWS", 120)
    monkeypatch.setattr("goldline.tasks.dedup.verify._BLOCK_BYTES", 30_000)
    monkeypatch.setattr("goldline.tasks.dedup.verify._MIN_BYTES_FOR_PARALLEL", 0)
    random.Random(0).shuffle(train)
    assert fates(corpus.build(train, test[::-1])) == found
    # The first build had its held-out rows in one partition, and the second must have had them in several.
    assert len(list((corpus.folder / ".goldline/.goldline-cache/boilerplate").iterdir())) > 2


@pytest.mark.parametrize("leaks", ["broad", "exact"])
def test_the_ledger_gives_the_rule_and_the_share_also_without_the_near_check(corpus, leaks):
    test = [{"id": "t", "text": prose(1, 112)}, {"id": "q", "text": "How many sales are there?"}]
    train = [
        {"id": "around", "text": f"{prose(2)} {part(prose(1, 112), 0, 0.75)} {prose(3)}"},
        {"id": "half", "text": part(prose(1, 112), 0.5, 1)},
        {"id": "question", "text": "how many sales are there"},
        {"id": "other", "text": prose(4)},
    ]
    split = {"validation": 0, "test": 0, "leaks": leaks}
    details = corpus.build(train, test, text={"near_duplicates": False}, split=split).ledger()["detail"].to_pylist()
    expected = [
        "It contains 72% of test.jsonl:t, in test",  # 84 of its 112 words hold 72 of its 100 passages.
        "100% of it is within test.jsonl:t, in test",
        "Apart from punctuation, also in test, as test.jsonl:q",
    ]
    assert details[:4] == [*(expected if leaks == "broad" else [None] * 3), None]


def test_a_held_out_licence_is_boilerplate_if_other_held_out_documents_have_it_too(corpus):
    licence = prose("licence", 80)
    files = [{"id": f"f{n}", "text": f"{licence} {prose(n, 100)}"} for n in range(20)]
    dataset = corpus.build(files[2:], [{"id": "bare", "text": licence}, *files[:2]])
    assert (dataset.manifest.reasons, dataset.warnings) == ({}, [])


def test_a_held_out_document_of_which_many_pages_have_nearly_all_gets_a_warning_and_a_template_does_not(corpus):
    # Whether its last word is in a fingerprint depends on the text, so there are several.
    test = [{"id": f"t{n}", "text": f"{prose(n, 119)} end"} for n in range(8)]
    test.append({"id": "page", "text": f"{FOOTER} {prose('own', 60)}"})
    train = [
        {"text": f"{prose(f'{number} {page}', 150)} {shared}"}
        for number, shared in enumerate([*(prose(n, 119) for n in range(8)), FOOTER])
        for page in range(12)
    ]
    (warning,) = corpus.build(train, test).warnings
    assert warning.startswith("test.jsonl:t0, test.jsonl:t1, test.jsonl:t2 and 5 more: more than 10 documents have")
