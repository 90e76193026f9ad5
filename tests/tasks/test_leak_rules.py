"""Disguised copies of held-out questions, chats and states are dropped as leaks, and look-alikes are kept."""

import json
import random
import shutil
import unicodedata

import pytest

import goldline
from goldline.engine import shuffle
from goldline.kinds.registry import KINDS
from tests.corpus import prose
from tests.decisions import build_decisions, decision
from tests.shop import ledger, make_database, outcomes, question
from tests.traces import build_traces, call_and_result, reply, user

HELD_OUT = range(12)
LOOK_ALIKES = [
    ("> 5", "< 5"),
    ("-1", "1"),
    ("1.5", "15"),
    ("C++", "C#"),
    ("x - y", "x y"),
    ("5!", "5"),
    ("!= 2", "= 2"),
]


@pytest.fixture(autouse=True)
def several_partitions(monkeypatch):
    monkeypatch.setattr(shuffle, "PARTITION_ROWS", 30)
    for kind in KINDS.values():
        monkeypatch.setattr(kind, "shard_rows", 30)


def sentence(number, look_alike=False):
    """Return the text of a held-out row, or one that differs from it in a sign that carries meaning."""
    signs = LOOK_ALIKES[number % len(LOOK_ALIKES)][look_alike]
    return f'What\'s the café top-up, for "{prose(number, 2)}" at {signs} now?'


def disguise(text, rng):
    """Retype a text with other punctuation, and perhaps other case, spacing, quotes and Unicode form."""
    changes = [
        str.upper,
        lambda text: text.replace(" ", " \n"),
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: text.replace("'", "’"),
        lambda text: text.replace(' "', " « ").replace('" ', " » "),
        lambda text: text.replace("p-u", "p u"),
        lambda text: text.replace(",", rng.choice(["", " ;", "、", " —"])),
    ]
    text = text.removesuffix("?") + rng.choice(["", ".", "?!", "。", "؟", "…"])
    for change in rng.sample(changes, 3):
        text = change(text)
    return text


def assert_planted_rows_are_told_apart(dataset, details):
    """Check each row by its id, which is `SORT-NUMBER`. `details` has the start of the detail for each sort of leak."""
    entries = ledger(dataset)
    sorts = {row_id.partition("-")[0] for row_id in entries}
    assert sorts > {"held", *details}
    for row_id, entry in entries.items():
        sort, number = row_id.split("-")
        if sort in details:
            assert entry["reason"] == "leak", row_id
            assert entry["detail"].partition(" (itself")[0] == f"{details[sort]} in test, as test.jsonl:held-{number}"
        elif sort != "held":
            assert entry["fate"] == "train", entry


def test_questions_leak_by_wording_and_by_gold(shop):
    rng = random.Random(1)
    make_database(shop.databases / "other.sqlite")

    def gold(number, table="T1", operator=">"):
        return f"SELECT count(*) + {number} FROM orders AS {table} WHERE {table}.size {operator} 1"

    train, test = [], []
    for n in HELD_OUT:
        test.append(question(sentence(n), gold(n), id=f"held-{n}"))
        same_gold = rng.choice([gold(n, "s").lower(), f"SELECT count(*)+{n} AS n FROM orders WHERE size>1;"])
        train += [
            question(disguise(sentence(n), rng), gold(100 + n), id=f"retyped-{n}"),
            question(prose(f"reworded {n}", 6), same_gold, id=f"reworded-{n}"),
            question(sentence(n, look_alike=True), gold(n, operator="<"), id=f"alike-{n}"),
            question(prose(f"elsewhere {n}", 6), gold(n), id=f"elsewhere-{n}", db_id="other"),
        ]
    rng.shuffle(train)
    dataset = shop.build(train, test, where="id != 'held-3'")
    details = {"retyped": "Apart from punctuation, also", "reworded": "The same database and gold query are"}
    assert_planted_rows_are_told_apart(dataset, details)
    assert ledger(dataset)["reworded-3"]["detail"].endswith("(itself dropped: where)")

    exact = shop.build(train, test, split={"validation": 0, "leaks": "exact"})
    assert not exact.manifest.reasons
    assert exact.manifest.notes == {"same-template": len(HELD_OUT)}


def test_both_golds_of_a_corrected_question_guard_it_and_shared_templates_are_noted(shop):
    def ask(name, sql):
        return question(f"Is it {name}?", f"SELECT count(*) FROM {sql}", id=name)

    test = [ask("fixed", "returns"), ask("literal", "orders WHERE size > 2"), ask("novel", "orders WHERE size < 2")]
    train = [
        ask("original", "returns"),
        ask("correction", "customers WHERE age > 20"),
        ask("template", "orders WHERE size > 1"),
        ask("older", "customers WHERE age > 30"),
        ask("filtered", "orders WHERE size < 4"),
    ]
    shop.write("fixes.jsonl", [{"id": "fixed", "gold_sql": "SELECT count(*) FROM customers WHERE age > 20"}])
    entries = ledger(shop.build(train, test, sql={"corrections": "fixes.jsonl"}, where="id != 'filtered'"))
    assert [entries[row["id"]]["reason"] for row in train] == ["leak", "leak", None, None, "where"]
    note = "same-template: apart from literals, its gold is that of train.jsonl:{} in train."
    assert [entries[row["id"]]["detail"] for row in test] == [
        f"corrected: the gold was: SELECT count(*) FROM returns {note.format('older')}",
        note.format("template"),
        None,
    ]


def test_chats_leak_by_their_user_turns_whatever_the_replies(tmp_path):
    rng = random.Random(2)

    def chat(name, *prompts, system=()):
        turns = [turn for prompt in prompts for turn in (user(prompt), reply(prose(rng.random(), 4)))]
        return {"id": name, "messages": [*system, *turns]}

    train = [{"id": "silent-0", "messages": [reply("Welcome.")]}]
    test = [{"id": "held-99", "messages": [reply("Good day.")]}]
    for n in HELD_OUT:
        greeting = ["Hello!"] * (n % 2)
        test.append(chat(f"held-{n}", *greeting, sentence(n)))
        system = [{"role": "system", "content": "Be brief."}]
        train += [
            chat(f"retyped-{n}", *greeting, disguise(sentence(n), rng), system=system),
            chat(f"continued-{n}", *greeting, sentence(n), "Thanks!"),
            chat(f"alike-{n}", *greeting, sentence(n, look_alike=True)),
            chat(f"greeting-{n}", "Hello!", prose(f"other {n}", 6)),
            chat(f"hello-{n}", "Hello!"),
        ]
    test[1]["messages"].pop()  # A prompt with no reply, and a result with no call, are malformed but readable.
    test[2]["messages"].append(call_and_result("look", "found")[1])
    rng.shuffle(train)
    dataset = build_traces(tmp_path, train, test)
    detail = "It begins with all the user turns of a conversation"
    assert_planted_rows_are_told_apart(dataset, {"retyped": detail, "continued": detail})
    assert dataset.manifest.reasons["malformed"] == 2
    assert not dataset.warnings


def test_states_leak_if_they_are_the_same_json_value(tmp_path):
    rng = random.Random(3)
    train, test = [], []
    for n in HELD_OUT:
        state = {"text": sentence(n), "n": 1, "id": 2**53, "list": [0.5, None, {"on": True}]}
        spellings = {
            "retyped": state | {"text": disguise(sentence(n), rng)},
            "float": state | {"n": 1.0, "id": float(2**53)},
            "null": state | {"z": None, "list": [0.5, None, {"on": True, "off": None}]},
            "alike": state | {"text": sentence(n, look_alike=True)},
            "other": state | [{"n": -1}, {"n": True}, {"n": 1.1}, {"id": 2**53 + 1}, {"z": 0}, {"n": [1]}][n % 6],
            "list": state | {"list": rng.choice([[0.5, {"on": True}], [None, 0.5, {"on": True}]])},
        }
        test.append(decision(n, id=f"held-{n}", state=state))
        for sort, value in spellings.items():
            shuffled = dict(rng.sample(list(value.items()), len(value)))
            train.append(decision(n + 1, id=f"{sort}-{n}", state=rng.choice([shuffled, json.dumps(shuffled)])))
    rng.shuffle(train)
    details = dict.fromkeys(["retyped", "float", "null"], "Apart from formatting, the same state is")
    assert_planted_rows_are_told_apart(build_decisions(tmp_path, train, test=test, context=512), details)


def test_a_held_out_row_that_gives_away_much_of_train_gets_a_warning(tmp_path):
    train = [{"messages": [user("Go"), reply(f"Step {n}.")]} for n in range(60)]
    train.append({"messages": [user("Stop"), reply("Done.")]})
    dataset = build_traces(tmp_path, train, [{"id": "t", "messages": [user("Go."), reply("Gone.")]}])
    assert "60 of 62 rows are dropped as leaks of one held-out row, test.jsonl:t." in " ".join(dataset.warnings)


def test_that_warning_names_the_same_row_with_any_number_of_partitions(tmp_path, monkeypatch):
    prompts = ["Go", "Stop", "Wait", "Turn"]
    train = [{"messages": [user(prompt), reply(f"Step {n}.")]} for prompt in prompts for n in range(51)]
    train.append({"messages": [user("Rest"), reply("Done.")]})
    test = [{"id": prompt, "messages": [user(prompt), reply("Gone.")]} for prompt in prompts]
    warnings = build_traces(tmp_path, train, test).warnings
    monkeypatch.setattr(shuffle, "PARTITION_ROWS", 1000)
    shutil.rmtree(tmp_path)
    tmp_path.mkdir()
    assert build_traces(tmp_path, train, test).warnings == warnings
    assert "51 of 209 rows" in " ".join(warnings)


def test_the_near_check_keeps_rows_that_ask_different_questions_about_one_state(tmp_path):
    questions = [{"warm": {"type": "noul", "instructions": text}} for text in ("It is warm.", "It is hot.")]
    train = [
        decision(n, state=prose(0, 60), questions=asked, gold={"warm": {"label": True}})
        for n, asked in enumerate(questions)
    ]
    train += [decision(2, state=prose(1, 60)), decision(2, id="near", state=f"{prose(1, 60)} more")]
    fates = list(outcomes(build_decisions(tmp_path, train, context=1024, decisions={"near_duplicates": True})).values())
    assert (fates[:2], sorted(fates[2:])) == (["train", "train"], ["near-duplicate", "train"])


RECORDS = {
    "sql": lambda text, n: question(text, f"SELECT count(*) + {n} FROM orders"),
    "text": lambda text, n: {"text": text},
    "traces": lambda text, n: {"messages": [user(text), reply(f"Answer {n}.")]},
    "decisions": lambda text, n: decision(n, state=text),
}


@pytest.mark.parametrize("kind", RECORDS)
def test_every_kind_reports_unreadable_held_out_rows_and_drops_contaminated_ones(shop, kind):
    def write(name, texts):
        records = [RECORDS[kind](text, n) | {"id": f"r{n}"} for n, text in texts.items()]
        lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        (shop.folder / name).write_bytes(lines.encode("windows-1252"))
        return str(shop.folder / name)

    train = write("train.jsonl", {0: prose(0), 1: f"{prose(1)} {prose('quiz', 13)}", 4: "who won, in 1966", 5: "Yes."})
    test = write("test.jsonl", {2: prose(2), 3: f"café {prose(3)}"})
    quiz = [{"question": prose("quiz", 13), "answer": "Yes."}, {"question": "Who won in 1966?"}]
    settings = {"decontaminate": str(shop.write("quiz.jsonl", quiz))}
    settings |= {"databases": str(shop.databases)} if kind == "sql" else {}
    recipe = {"name": "d", "kind": kind, "sources": [train, {"path": test, "split": "test"}], kind: settings}
    recipe |= {"split": {"validation": 0}, "tokenizer": {"train": 300}}
    dataset = goldline.build(recipe, store=shop.folder, workers=1)
    short = "train" if kind == "text" else "contaminated"
    assert list(outcomes(dataset).values()) == ["train", "contaminated", short, "train", "test", "invalid"]
    (warning,) = dataset.warnings
    assert warning.startswith("test.jsonl: 1 held-out record is invalid and unguarded, first at position 1.")
