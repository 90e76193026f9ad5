"""`goldline why` shows a row's text with its targets marked."""

import json

from typer.testing import CliRunner

from goldline.cli import app
from goldline.store.decoded import sample_rows
from tests.corpus import documents
from tests.shop import question, valid_questions
from tests.traces import build_traces, reply, user


def why(address, *arguments):
    return CliRunner().invoke(app, ["why", str(address), *arguments], catch_exceptions=False).stdout


def test_why_marks_the_targets_of_a_chat_and_of_both_sides_of_a_pair(tmp_path):
    records = [
        {"id": "chat", "messages": [user("Née?\x1b[31m"), reply("No.", weight=0), user("So?"), reply("Oui, née.")]},
        {"id": "pair", "prompt": "Is ⟦1⟧ odd?", "chosen": "Yes.", "rejected": "No."},
        {"id": "bad", "messages": [user("Hm?")]},
    ]
    dataset = build_traces(tmp_path, records, max_invalid=1)
    assert why(dataset.address, "chat").endswith(
        "<bos>user\nNée?\\x1b[31m<eos>\n<bos>assistant\nNo.<eos>\n"
        "<bos>user\nSo?<eos>\n<bos>assistant\n⟦Oui, née.<eos>⟧\n\n"
    )
    assert "Is ⟦1⟧ odd?<eos>\n<bos>assistant\n⟦⟦No.<eos>⟧⟧" in why(dataset.address, "pair")
    sequences = json.loads(why(dataset.address, "pair", "--json"))["sequences"]
    assert [(side["side"], [part["text"] for part in side["segments"] if part["is_target"]]) for side in sequences] == [
        ("chosen", ["Yes.<eos>"]),
        ("rejected", ["No.<eos>"]),
    ]
    assert json.loads(why(dataset.address, "bad", "--json"))["sequences"] == []
    assert [row.name.rpartition(":")[2] for row in sample_rows(dataset, "train", 4)] == ["chat", "pair"]


def test_why_marks_the_gold_query_of_a_question(shop):
    shop.build([*valid_questions([1]), question("Best?", "SELECT max(points) FROM customers", id="best")])
    assert why(shop.dataset, "best").endswith("⟦SELECT max(points) FROM customers<eos>⟧\n")


def test_why_reads_only_the_token_file_of_its_row(corpus, small_shards):
    records = documents(range(300))
    dataset = corpus.build(records)
    token_files = dataset.manifest.find_files("tokens", "train")
    assert len(token_files) > 3
    for file in token_files[:-1]:
        (dataset.folder / file.path).unlink()
    last = dataset.rows("train").to_pylist()[-1]
    assert why(dataset.address, last["row_id"]).endswith(f"{records[last['position']]['text'][-100:]}<eos>⟧\n")
