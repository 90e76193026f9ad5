"""In a short row, line breaks hide no benchmark's cell, and an exponent makes another row without moving it."""

import pytest

import goldline
from tests.decisions import decision
from tests.shop import outcomes, question
from tests.traces import reply, user

RECORDS = {
    "sql": lambda text: question(text, "SELECT count(*) FROM orders"),
    "text": lambda text: {"text": text},
    "traces": lambda text: {"messages": [user(text), reply("It is\ntwo.")]},
    "decisions": lambda text: decision(0, state={"m": text, "ch": "web"}),
}


def build(shop, kind, train, test, settings, **split):
    def write(name, texts):
        return str(shop.write(name, [RECORDS[kind](text) | {"id": text} for text in texts]))

    sources = [write("train.jsonl", train), {"path": write("test.jsonl", test), "split": "test"}]
    settings |= {"databases": str(shop.databases)} if kind == "sql" else {}
    recipe = {"name": "d", "kind": kind, "sources": sources, kind: settings, "tokenizer": {"train": 300}}
    return goldline.build(recipe | {"split": {"validation": 0, **split}}, store=shop.folder, workers=1)


@pytest.mark.parametrize("kind", ["traces", "decisions"])
def test_a_short_cell_of_several_lines_contaminates_a_row(shop, kind):
    cells = ["Tom has 3 apples.\nHow many are left?", "Fix this:\n\n```\nx = [\n]\n```", "Who won in 1966?"]
    copies = [*cells[:2], f"Be brief.\r\n{cells[0]}", "Who won\nin 1966"]
    others = ["Tom has 3 apples.\nHow many are red?", "Tom has 3 apples.\nHe eats one.\nHow many are left?"]
    quiz = shop.write("quiz.jsonl", [{"question": cell} for cell in cells])
    found = outcomes(build(shop, kind, copies + others, ["Why?"], {"decontaminate": str(quiz)}))
    assert list(found.values()) == ["contaminated"] * 4 + ["train"] * 2 + ["test"]


@pytest.mark.parametrize("kind", RECORDS)
def test_a_number_with_an_exponent_is_no_copy_of_its_digits(shop, kind):
    train = ["What is 23?", "What is 10²?", "What is 102?", "WHAT IS 2³?"]
    # The questions all have one gold, which the broad rules would take for a leak.
    leaks = "exact" if kind == "sql" else "broad"
    found = outcomes(build(shop, kind, train, ["What is 2³?"], {}, leaks=leaks))
    assert list(found.values()) == ["train", "train", "train", "leak", "test"]
