"""`map` and `drop_if`: what a user's function gets, what it may return, and what happens when it fails."""

import json
import re
import shutil
import sqlite3

import pytest

import goldline
from goldline.commands.diff import diff_versions
from goldline.errors import InputError
from tests.conftest import ROOT
from tests.corpus import documents, prose


def by_id(table):
    return {row["row_id"]: row for row in table.to_pylist()}


def test_a_function_gets_typed_columns_and_can_change_and_add_them(corpus, write_steps):
    write_steps("""
        def tidy(row):
            assert row["source_file"] == "train.jsonl"
            if row["meta"]["tags"] == ["loud"]:
                return {"body": row["body"].upper(), "year": int(row["year"]) + row["n"], "words": 60}
            row["year"] = int(row["year"])

        def is_late(row):
            return row["year"] > 2001 and f"It is from {row['year']}."
    """)
    records = [
        {"id": f"d{n}", "body": prose(n), "year": "2000", "n": n, "meta": {"tags": ["loud"] * (n > 0)}}
        for n in range(3)
    ]
    sources = [{"path": corpus.write("train.jsonl", records).name, "columns": {"text": "body"}}]
    dataset = corpus.build(sources=sources, clean=[{"map": "steps.py:tidy"}, {"drop_if": "steps.py:is_late"}])

    rows = dataset.rows("train", ["text", "year", "words"]).to_pylist()
    assert rows == [
        {"text": prose(0), "year": 2000, "words": None},
        {"text": prose(1).upper(), "year": 2001, "words": 60},
    ]
    lines = [(line["stage"], line["reason"], line["detail"]) for line in dataset.ledger().to_pylist()]
    assert lines == [
        (None, None, None),
        ("clean", None, "tidy: it changed words, year, text."),
        ("clean", "is_late", "It is from 2002."),
    ]
    assert [(step.name, step.rows, step.dropped, step.changed) for step in dataset.cleaning()] == [
        ("map: tidy", 3, 0, 2),
        ("drop_if: is_late", 3, 1, 0),
    ]


@pytest.mark.parametrize("batched", [False, True])
def test_an_exception_costs_only_its_row_and_names_the_file_line_and_row(corpus, write_steps, batched):
    write_steps("""
        import pyarrow.compute as pc

        def shorten(row):
            return {"text": row["text"][: 100 // row["n"]]}

        def shorten_batch(batch):
            pc.divide(100, batch["n"])
            return {"text": [text[: 100 // n] for text, n in zip(batch["text"].to_pylist(), batch["n"].to_pylist())]}

        def is_odd(batch):
            return pc.equal(pc.bit_wise_and(batch["n"], 1), 1)
    """)
    name, line = ("shorten_batch", 7) if batched else ("shorten", 4)
    steps = [
        {"map": {"function": f"steps.py:{name}", "batched": batched}},
        {"drop_if": {"function": "steps.py:is_odd", "batched": True}},
    ]
    dataset = corpus.build(
        [record | {"n": n} for record, n in zip(documents(range(4)), [2, 0, 1, 4], strict=True)], clean=steps
    )
    assert dataset.rows("train")["text"].to_pylist() == [prose(0)[:50], prose(3)[:25]]
    assert dataset.manifest.reasons == {"invalid": 1, "is_odd": 1}
    detail = by_id(dataset.ledger())["d1"]["detail"]
    assert detail.startswith(f"steps.py:{line}: {name} failed on row d1 of train.jsonl with ")
    assert any(detail in warning for warning in dataset.warnings)

    with pytest.raises(InputError, match=rf"(?s)has 20 invalid records in 40.*max_invalid.*steps.py:{line}"):
        corpus.build([record | {"n": n % 2 * 2} for n, record in enumerate(documents(range(40)))], clean=steps)


def test_rows_that_a_function_named_failed_drops_are_not_reported_as_its_failures(corpus, write_steps):
    write_steps("""
        def failed(row):
            return row["id"] == "d0"
    """)
    dataset = corpus.build(documents(range(3)), clean=[{"drop_if": "steps.py:failed"}])
    assert dataset.manifest.reasons == {"failed": 1}
    assert not any("invalid" in warning for warning in dataset.warnings)
    assert [rule.dropped for rule in dataset.cleaning()[0].rules.values()] == [1, 0]


@pytest.mark.parametrize(
    ("step", "body", "message"),
    [
        ("map", "return row['text']", "step returned a str. For `map` it must return a dict"),
        ("map", "return {'id': 'x'}", "step changes `id`, which a row must keep"),
        ("map", "return {'text': ['a']}", "step returned a list or a dict for `text`"),
        ("map", "return {'seen': {1}}", 'step returned a value for "seen" that can\'t be stored'),
        ("map", "return {'text': None}", "After step, text is missing"),
        ("map", "return row['txet']", "KeyError: 'txet (the row has id, text"),
        (
            "map",
            "raise TimeoutError('no answer')",
            "steps.py:2: step failed on row d0 of train.jsonl with TimeoutError",
        ),
        ("map", "open(__file__ + '.txt')", "list it in the step"),
        ("map", "return (", "steps.py:2: loading it fails with SyntaxError"),
        ("drop_if", "return 0.3", "step returned a float"),
        ("drop_if", "return False, 'It is fine.'", "step returned a tuple"),
        ("drop_if", "return True", "no row is left: the step drop_if: step drops all 2"),
    ],
)
def test_a_mistake_in_a_function_stops_the_build_with_its_cause(corpus, write_steps, step, body, message):
    write_steps(f"def step(row):\n    {body}\n")
    with pytest.raises(InputError, match=re.escape(message)):
        corpus.build(documents(range(2)), clean=[{step: "steps.py:step"}])


def test_editing_a_file_redoes_its_step_and_the_later_ones_only(corpus, write_steps, tmp_path):
    log = tmp_path / "calls"
    record_call = f"    print(__file__.rpartition('/')[2], file=open({str(log)!r}, 'a'), flush=True)\n"
    write_steps(f"def first(row):\n{record_call}", "first.py")
    write_steps("SUFFIX = ' one'", "words.py")
    write_steps(" a", "ending.txt")
    write_steps(
        f"from pathlib import Path\nfrom words import SUFFIX\ndef second(row):\n{record_call}"
        "    return {'text': row['text'] + SUFFIX + Path(__file__).with_name('ending.txt').read_text()[-1]}",
        "second.py",
    )
    write_steps(f"def third(row):\n{record_call}", "third.py")
    second = {"function": "second.py:second", "files": "ending.txt"}
    recipe = corpus.recipe(
        documents([0]), clean=[{"map": "first.py:first"}, {"map": second}, {"drop_if": "third.py:third"}]
    )

    def build():
        log.write_text("")
        dataset = goldline.build(recipe)
        return dataset, log.read_text().split(), dataset.rows("train")["text"][0].as_py().split()[-1]

    before, *first_result = build()
    assert first_result == [["first.py", "second.py", "third.py"], "onea"]
    assert build()[1:] == ([], "onea")
    write_steps("SUFFIX = ' two'", "words.py")
    assert build()[1:] == (["second.py", "third.py"], "twoa")
    write_steps("b", "ending.txt")
    after, *last_result = build()
    assert last_result == [["second.py", "third.py"], "twob"]
    assert diff_versions(before, after, None).counts["changed"] == 1
    assert len(list((corpus.folder / ".goldline/.goldline-cache/validate").iterdir())) == 1


def test_a_function_imports_from_a_folder_without_an_init_file(corpus, write_steps):
    (corpus.folder / "lists").mkdir()
    write_steps("from lists import blocked\ndef is_blocked(row):\n    return row['id'] == blocked.ID")
    for blocked in ("d0", "d1"):
        write_steps(f"ID = {blocked!r}", "lists/blocked.py")
        dataset = corpus.build(documents(range(2)), clean=[{"drop_if": "steps.py:is_blocked"}])
        assert dataset.rows("dropped")["id"].to_pylist() == [blocked]


def test_a_chat_is_changed_under_its_files_names_and_keeps_no_old_text(corpus, write_steps):
    write_steps("""
        def spell_out(row):
            assert "messages" in row and "prompt_" not in row
            return {"answer": "four"} if row["label"] else None
    """)
    records = [
        {"prompt": "Send 2 + 2 to ann@example.org.", "answer": 4, "label": True},
        {"prompt": "What is 2 + 3?", "answer": 6, "label": False},
    ]
    sources = [{"path": corpus.write("sums.jsonl", records).name, "columns": {"completion": "answer"}}]
    dataset = corpus.build(kind="chat", sources=sources, clean=[{"map": "steps.py:spell_out"}, {"mask": "email"}])
    rows = dataset.rows("train").to_pylist()
    expected = [["Send 2 + 2 to <EMAIL>.", "four"], ["What is 2 + 3?", "6"]]
    assert [[turn["content"] for turn in json.loads(row["turns"])] for row in rows] == expected
    assert [[row["prompt"], row["answer"]] for row in rows] == expected
    assert not any("not used" in warning for warning in dataset.warnings)


def test_a_mask_covers_the_details_that_quote_a_row(corpus, write_steps):
    write_steps("def is_late(row):\n    return int(row['text'][:20]) > 2000")
    records = [{"text": "ann@example.org"}, {"text": "1999".ljust(20) + prose(0)}]
    dataset = corpus.build(records, clean=[{"drop_if": "steps.py:is_late"}, {"mask": "email"}])
    assert dataset.ledger()["detail"][0].as_py().endswith("base 10: '<EMAIL>'")
    assert "ann@" not in repr([dataset.cleaning(), dataset.warnings])


def test_leaks_are_judged_on_the_cleaned_text(corpus, write_steps):
    write_steps("def first_line(row):\n    return {'text': row['text'].splitlines()[0]}")
    train = [
        {"id": "copy", "text": f"{prose(1, 8)}\n{prose(2)}"},
        {"id": "other", "text": f"{prose(3, 8)}\n{prose(4)}"},
    ]
    test = [{"id": "held", "text": f"{prose(1, 8)}\n{prose(4)}"}]
    for steps, leaked in [([], "other"), ([{"map": "steps.py:first_line"}], "copy")]:
        ledger = corpus.build(train, test, clean=steps).ledger().to_pylist()
        assert [line["row_id"] for line in ledger if line["reason"] == "leak"] == [leaked]


RECORDS_WITHOUT_IDS = {
    "text": ([{"text": prose(n)} for n in range(40)], "{'text': 'So ' + row['text']}"),
    "chat": (
        [
            {"messages": [{"role": "user", "content": prose(n, 6)}, {"role": "assistant", "content": "Yes."}]}
            for n in range(40)
        ],
        "{'messages': [turn | {'content': 'So ' + turn['content']} for turn in row['messages']]}",
    ),
    "decisions": (
        [{"message": prose(n, 6), "intent": "ab"[n % 2]} for n in range(40)],
        "{'message': 'So ' + row['message']}",
    ),
    "sql": (
        [
            {"question": f"What is {n} more than the count?", "query": f"SELECT count(*) + {n} FROM books"}
            for n in range(40)
        ],
        "{'question': 'So ' + row['question'], 'query': row['query'] + ' WHERE 1'}",
    ),
}


@pytest.mark.parametrize("kind", RECORDS_WITHOUT_IDS)
def test_a_changed_row_of_any_kind_keeps_its_id_and_its_split(corpus, write_steps, kind):
    records, changes = RECORDS_WITHOUT_IDS[kind]
    write_steps(f"def change(row):\n    return {changes}")
    keys = {"kind": kind, "split": {"validation": 0.3, "test": 0.3, "leaks": "exact"}}
    if kind == "decisions":
        keys[kind] = {"state": "message", "label": "intent"}
    if kind == "sql":
        with sqlite3.connect(corpus.folder / "shelf.sqlite") as connection:
            connection.executescript("CREATE TABLE books(title); INSERT INTO books VALUES ('a'), ('b')")
        records = [record | {"db_id": "shelf"} for record in records]
        keys[kind] = {"databases": ".", "test_suite": False}
    plain = corpus.build(records, **keys)
    cleaned = corpus.build(records, clean=[{"map": "steps.py:change"}], **keys)
    fates = [[(line["row_id"], line["fate"]) for line in dataset.ledger().to_pylist()] for dataset in (plain, cleaned)]
    assert fates[0] == fates[1]
    assert {fate for _, fate in fates[0]} == {"train", "validation", "test"}
    assert "So " in cleaned.tokenizer().decode(cleaned.examples("train")[0].ids.tolist())


def test_the_example_uses_every_sort_of_step_and_gives_one_version_anywhere(tmp_path):
    versions = []
    for name in ("one", "two"):
        folder = shutil.copytree(ROOT / "examples/crawl", tmp_path / name, ignore=shutil.ignore_patterns(".*"))
        dataset = goldline.build(folder / "recipe.yaml", workers=1)
        versions.append(dataset.version)
    assert versions[0] == versions[1]
    assert dataset.manifest.reasons == {"quality": 20, "language": 10, "is_blocked_site": 10}
    stored = json.dumps([dataset.rows("train")["text"].to_pylist(), dataset.rows("dropped")["text"].to_pylist()])
    assert not re.search("&amp;|cookies|@walks|555-", stored)
    assert "@walks" not in dataset.paths("cleaning")[0].read_text()
