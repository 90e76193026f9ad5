"""`goldline init` on chat files of each form."""

import json

import pytest

import goldline
from goldline.commands.init.command import write_first_recipe
from goldline.progress import SILENT
from tests.traces import reply, share, user


@pytest.mark.parametrize(
    ("make_record", "columns"),
    [
        (lambda q, a: {"instruction": q, "input": "", "output": f"SELECT '{a}' FROM t", "text": f"{q} {a}"}, None),
        (lambda q, a: {"prompt": q, "completion": a, "label": len(q) % 2 == 0}, None),
        (lambda q, a: {"chosen": f"{q} {a}", "rejected": f"{q} No."}, None),
        (lambda q, a: {"dialog": [share("human", q), share("gpt", a)]}, {"turns": "dialog"}),
        (lambda q, a: {"question": q, "chosen": [reply(a)], "rejected": [reply("No.")]}, {"instruction": "question"}),
        (
            lambda q, a: {"instruction": q, "context": "See above.", "response": a, "category": "qa"},
            {"input": "context", "output": "response"},
        ),
        (
            lambda q, a: (
                {"input": {"messages": [user(q)]}}
                | {"preferred_output": [reply(a)], "non_preferred_output": [reply("No.")]}
            ),
            None,
        ),
        (lambda q, a: {"instructions": "S", "input": [user(q)], "output": [reply(a)]}, {"system": "instructions"}),
        (lambda q, a: {"question": q, "answer": a}, {"instruction": "question", "output": "answer"}),
        (lambda q, a: {"messages": [user(q), reply(a)], "label": int(q[8:-1]) % 5}, None),
    ],
)
def test_init_recognizes_each_form(tmp_path, make_record, columns):
    records = [make_record(f"What is {n}?", f"It is {n}.") for n in range(210)]
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, records)))
    recipe = write_first_recipe(str(tmp_path / "data.jsonl"), tmp_path / "r.yaml", None, SILENT).content
    assert (recipe["kind"], recipe["sources"][0].get("columns")) == ("chat", columns)
    assert recipe.get("traces") == ({"ignore": ["label"]} if "messages" in records[0] else None)


@pytest.mark.slow
def test_the_shared_files_go_from_init_to_a_build(tmp_path, shared_data):
    write_first_recipe(str(shared_data / "chat"), tmp_path / "r.yaml", None, SILENT)
    manifest = goldline.build(tmp_path / "r.yaml", workers=1).manifest
    assert (manifest.rows["read"], manifest.reasons.keys() & {"invalid", "malformed"}) == (700, set())
    labels = [record["label"] for record in json.loads((shared_data / "chat/kto_en_demo.json").read_text())]
    assert manifest.notes["undesirable"] == labels.count(False)
