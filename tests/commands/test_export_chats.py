"""Exports of chats, given to TRL's own trainers."""

import json

import pytest

from goldline import InputError
from goldline.commands.export import export
from tests.traces import CALLING, build_traces, call_and_result, reply, user

TOOLS = [{"name": "move", "description": "Move a file.", "parameters": {"type": "object"}}]
PLAIN = [
    {"instruction": "Say one.", "output": "One."},
    {
        "messages": [
            user("Count."),
            reply("Skipped.", weight=0),
            user("Again."),
            reply("Two."),
            user("On."),
            reply("3."),
        ]
    },
    {"messages": [user("Go."), *call_and_result("move", "Done", file=1), reply("Moved.")], "tools": TOOLS},
    {"messages": [user("Look."), call_and_result("look", "", folder="a")[0]]},
]
PAIRS = [{"prompt": f"Name {n}.", "chosen": f"Good {n}.", "rejected": f"Bad {n}."} for n in range(2)]
LABELLED = [
    {"prompt": "Agree.", "completion": "Yes.", "label": True},
    {"messages": [user("Greet."), reply("Go away.")], "label": False},
]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return build_traces(tmp_path_factory.mktemp("mixed"), [*PLAIN, *PAIRS, *LABELLED], template=CALLING)


def make_trainer(name, folder, rows=None):
    """Return TRL's trainer for an export, after one step of training a tiny model on it."""
    import datasets
    import transformers
    import trl

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "tokenizer")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder.parent / "model")
    options = {"max_steps": 1, "per_device_train_batch_size": 2, "use_cpu": True, "bf16": False, "report_to": []}
    trainer = getattr(trl, f"{name}Trainer")(
        str(folder.parent / "model"),
        args=getattr(trl, f"{name}Config")(str(folder.parent / "run"), save_strategy="no", **options),
        train_dataset=rows or datasets.load_dataset(str(folder), split="train", cache_dir=folder.parent / "cache"),
        processing_class=tokenizer,
    )
    assert trainer.train().training_loss > 0
    return trainer


def decode(trainer, ids):
    text = trainer.processing_class.decode([token for token in ids if token >= 0])
    return text.rpartition("(thinks)\n")[2].removesuffix("\n").removesuffix("<eos>")


@pytest.mark.slow
@pytest.mark.parametrize("format_name", ["trl-sft", "datasets"])
def test_sft_trainer_learns_the_targets_and_no_masked_rejected_or_false_reply(mixed, tmp_path, format_name):
    import datasets

    export(mixed, format_name, tmp_path / "out", warn=[].append)
    rows = datasets.load_from_disk(tmp_path / "out")["train"] if format_name == "datasets" else None
    trainer = make_trainer("SFT", tmp_path / "out", rows)
    labels = trainer.data_collator(list(trainer.train_dataset))["labels"]
    learnt = trainer.processing_class.decode(labels[labels >= 0])
    calls = ['[move {"file": 1}]', '[look {"folder": "a"}]']
    assert all(learnt.count(text) == 1 for text in ("One.", "Two.", "3.", *calls, "Moved.", "Good 0.", "Yes."))
    assert not any(text in learnt for text in ("Skipped", "Bad", "Go away", "Count", "Done"))


@pytest.mark.slow
@pytest.mark.parametrize("format_name", ["trl-dpo", "jsonl"])
def test_dpo_trainer_takes_the_pairs(mixed, tmp_path, format_name):
    dataset = mixed if format_name == "trl-dpo" else build_traces(tmp_path / "data", PAIRS, template=CALLING)
    export(dataset, format_name, tmp_path / "out", warn=[].append)
    trainer = make_trainer("DPO", tmp_path / "out")
    pairs = [
        (decode(trainer, row["chosen_ids"]), decode(trainer, row["rejected_ids"])) for row in trainer.train_dataset
    ]
    assert pairs == [("Good 0.", "Bad 0."), ("Good 1.", "Bad 1.")]


@pytest.mark.slow
@pytest.mark.parametrize("format_name", ["trl-kto", "jsonl"])
def test_kto_trainer_takes_the_labels(mixed, tmp_path, format_name):
    dataset = mixed if format_name == "trl-kto" else build_traces(tmp_path / "data", LABELLED, template=CALLING)
    export(dataset, format_name, tmp_path / "out", warn=[].append)
    trainer = make_trainer("KTO", tmp_path / "out")
    labels = {decode(trainer, row["completion_ids"]): row["label"] for row in trainer.train_dataset}
    from_pairs = {"Good 0.": True, "Bad 0.": False, "Good 1.": True, "Bad 1.": False} if dataset is mixed else {}
    assert labels == {"Yes.": True, "Go away.": False} | from_pairs


@pytest.mark.slow
def test_json_lines_have_messages_that_sft_trainer_takes(tmp_path):
    export(build_traces(tmp_path / "data", PLAIN, template=CALLING), "jsonl", tmp_path / "out")
    rows = [json.loads(line) for line in (tmp_path / "out/train.jsonl").read_text().splitlines()]
    assert [row["messages"] for row in rows[:2]] == [[user("Say one."), reply("One.")], PLAIN[1]["messages"]]
    assert json.loads(rows[1]["turns"]) == PLAIN[1]["messages"]
    trainer = make_trainer("SFT", tmp_path / "out")
    text = trainer.processing_class.decode(trainer.train_dataset[2]["input_ids"])
    assert ('[move {"file": 1}]' in text, "Move a file." in text) == (True, True)


def test_an_export_says_what_it_leaves_out_or_might_teach(mixed, tmp_path):
    warnings = []
    for format_name in ("trl-sft", "trl-dpo", "jsonl"):
        export(mixed, format_name, tmp_path / format_name, warn=warnings.append)
    starts = ["Left out 1 row of 8,", "Left out 6 rows of 8,", "The files have 1 row with a false label"]
    assert [warning[: len(start)] for warning, start in zip(warnings, starts, strict=True)] == starts
    with pytest.raises(InputError, match="no row has a chosen and a rejected answer"):
        export(build_traces(tmp_path / "data", PLAIN[:1]), "trl-dpo", tmp_path / "none")


def test_a_split_of_only_false_labels_is_left_out_of_the_tokens(tmp_path):
    import datasets

    export(build_traces(tmp_path / "data", PAIRS, LABELLED[1:]), "datasets", tmp_path / "out")
    loaded = datasets.load_from_disk(tmp_path / "out")
    assert (list(loaded), "rejected_sequences" in loaded["train"].column_names) == (["train"], False)
