"""The functions that load text-to-SQL questions without a recipe."""

import json
import subprocess
import sys

import pytest

from goldline import filter_questions_by_difficulty, load_question_prompts, validate_no_data_leak
from tests.shop import question


def test_the_difficulty_filter_ignores_case_and_keeps_all_when_empty():
    records = [{"difficulty": "Easy"}, {"hardness": "hard"}, {}, {"query": "SELECT a FROM t"}]
    assert filter_questions_by_difficulty(records, ["EASY"]) == [records[0], records[3]]
    assert filter_questions_by_difficulty(records, None) == filter_questions_by_difficulty(records, []) == records


def test_broken_gold_is_left_out_with_one_warning_and_a_sound_copy_of_its_question_stays(shop):
    path = shop.write(
        "q.jsonl", [question("Same?", "SELECT nothing"), question("Same?"), question("None?", "SELECT NULL")]
    )
    assert len(load_question_prompts(path)) == 3
    with pytest.warns(UserWarning, match="left out 2 of 3") as caught:
        assert load_question_prompts(path, db_dir=shop.databases) == [{"prompt": "Same?"}]
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("content", "allowed", "message"),
    [
        ('[{"question": ', None, "invalid JSON"),
        ("", None, "is empty"),
        ("[]", None, "no records"),
        (json.dumps([question("Hm?", difficulty="easy")]), ["hard"], r"no question matches.*easy \(1\)"),
        (json.dumps([question("Hm?", "SELECT nothing")]), None, "all 1 questions have broken gold"),
        (json.dumps([question(" ")]), None, "no usable question text"),
    ],
)
def test_each_mistake_has_its_own_message(shop, content, allowed, message):
    (path := shop.folder / "q.json").write_text(content)
    with pytest.raises(ValueError, match=message):
        load_question_prompts(path, allowed, shop.databases)


def test_a_missing_file_raises_file_not_found(tmp_path):
    with pytest.raises(FileNotFoundError):
        load_question_prompts(tmp_path / "absent.json")


def test_a_leak_is_counted_with_three_examples(shop):
    train = shop.write("a.jsonl", [{"question_text": f"question {n}?"} for n in range(5)])
    assert validate_no_data_leak(train, shop.write("b.jsonl", [{"question": "Other?"}])) is None
    with pytest.raises(ValueError, match="4 of the questions") as error:
        validate_no_data_leak(train, shop.write("b.jsonl", [{"question": f"QUESTION  {n}?"} for n in range(1, 9)]))
    assert str(error.value).count("QUESTION") == 3


def test_a_leak_may_differ_in_punctuation_or_share_only_its_gold(shop):
    train = shop.write("a.jsonl", [question("What's sold?", "SELECT T1.id FROM orders T1"), {"question": "Is x > 5?"}])
    for leak in ({"question": "what\u2019s sold"}, question("List the orders.", "select id from orders")):
        test = shop.write("b.jsonl", [leak])
        with pytest.raises(ValueError, match="1 of the questions"):
            validate_no_data_leak(train, test)
        assert validate_no_data_leak(train, test, exact=True) is None
    others = [{"question": "Is x < 5?"}, question("List the orders.", "SELECT id FROM orders", db_id="other")]
    assert validate_no_data_leak(train, shop.write("b.jsonl", others)) is None


def test_the_loaders_import_neither_torch_nor_prefect(shop):
    code = "import goldline, sys; goldline.load_model_and_tokenizer; "
    code += "goldline.load_question_prompts(sys.argv[1], None, sys.argv[2]); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", code, shop.write("q.jsonl", [question("Hm?")]), shop.databases], text=True
    )
    assert not {"torch", "prefect", "transformers"} & set(modules.split())
