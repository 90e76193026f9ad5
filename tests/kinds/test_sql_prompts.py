"""The sql kind's prompts and tokens."""

import numpy as np
import pytest
from tokenizers import Tokenizer, processors

import goldline
from goldline.tokenizing.encoder import Encoder
from tests.shop import ledger, make_database, outcomes, question, valid_questions

BYTE_TOKENIZER = {"train": 260}
"""A tokenizer with no merges, in which each byte is a token."""


def decode_prompt_and_answer(dataset, split="train", row=0):
    """Return the text of a row's prompt, and the text that is trained on."""
    example, tokenizer = dataset.examples(split)[row], dataset.tokenizer()
    labels = example.labels()
    return [tokenizer.decode(ids.tolist(), skip_special_tokens=False) for ids in (example.prompt, labels[labels >= 0])]


def test_only_the_answer_and_its_end_are_targets(shop):
    prompt, targets = decode_prompt_and_answer(
        shop.build([question("How many?", "SELECT count(*)\nFROM orders;", evidence="Count rows.")])
    )
    assert targets == "SELECT count(*) FROM orders<eos>"
    assert prompt.startswith("<bos>CREATE TABLE customers (id integer PRIMARY KEY, name text")
    assert "customer_id integer REFERENCES customers(id)" in prompt
    assert prompt.endswith("Evidence: Count rows.\nWrite an SQLite query that answers: How many?\n")


def test_the_template_system_prompt_and_sample_values_appear_in_the_prompt(shop):
    sql = {"template": "{{ database }}|{{ question }}|{{ schema }}", "system": "Be brief.", "sample_values": 2}
    prompt, _ = decode_prompt_and_answer(shop.build([question("{{ 1 + 1 }}?")], sql=sql))
    assert prompt.startswith("<bos>Be brief.\nshop|{{ 1 + 1 }}?|CREATE")
    assert "town text /* 'Elm', 'Oak' */" in prompt


def test_special_tokens_in_a_users_text_stay_text(shop):
    dataset = shop.build([question("Is <eos> or <bos> here?", "SELECT '<eos>' FROM orders")])
    ids = dataset.tokens("train")[:].tolist()
    assert (ids.count(1), ids.count(2)) == (1, 1)
    assert "Is <eos> or <bos> here?" in decode_prompt_and_answer(dataset)[0]


def test_a_long_prompt_loses_the_tables_that_the_question_does_not_mention(shop):
    filler = "".join(
        f"CREATE TABLE filler{n} (alpha{n} TEXT, beta TEXT); INSERT INTO filler{n} VALUES (1, 2);" for n in range(9)
    )
    make_database(
        shop.databases / "wide.db", f"{filler} CREATE TABLE zebras (stripes INT); INSERT INTO zebras VALUES (3)"
    )
    wide = {"db_id": "wide"}
    train = [
        question("How many stripes has a zebra?", "SELECT stripes FROM zebras", id="fits", **wide),
        question("Which zebra is it?", "SELECT beta FROM filler8", id="lost", **wide),
        question("Zebra" + "?" * 300, "SELECT stripes FROM zebras", id="long", **wide),
    ]
    test = [question("Which zebra was it?", "SELECT max(beta) FROM filler8", id="held", **wide)]
    dataset = shop.build(train, test, tokenizer=BYTE_TOKENIZER | {"context": 256})
    assert outcomes(dataset) == {"fits": "train", "lost": "lost-table", "long": "too-long", "held": "test"}
    assert "TABLE zebras" in decode_prompt_and_answer(dataset)[0]
    assert "filler8" not in decode_prompt_and_answer(dataset, "test")[0]
    assert ledger(dataset)["held"]["detail"].startswith("shortened: the prompt leaves out")
    assert dataset.manifest.notes == {"shortened": 2}
    assert len(dataset.tokens("train")) <= 256


def test_a_tokenizer_is_trained_on_train_alone_and_kept_by_a_refresh(shop):
    held_out = [question(f"Xylophone xylophone {n}?", "SELECT count(*) FROM returns") for n in range(50)]
    large = {"train": 2000}
    first = shop.build(valid_questions(range(9)), held_out, tokenizer=large)
    assert [first.tokenizer().id_to_token(n) for n in range(4)] == ["<pad>", "<bos>", "<eos>", "<unk>"]
    assert not any("ylo" in token for token in first.tokenizer().get_vocab())
    recipe = shop.recipe([*valid_questions(range(9)), question("Quizzical quizzical?")], held_out, tokenizer=large)
    assert goldline.build(recipe).tokenizer_files() == first.tokenizer_files()
    assert any("uizz" in token for token in goldline.build(recipe, retrain_tokenizer=True).tokenizer().get_vocab())


def test_a_local_tokenizer_gives_one_bos_wide_ids_and_a_version_that_follows_its_content(shop):
    folder = shop.folder / "tokenizer"
    shop.build(valid_questions([1])).save_tokenizer(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", 1)])
    tokenizer.add_tokens([*(f"zz{n}" for n in range(66_000)), "plus"])
    tokenizer.save(str(folder / "tokenizer.json"))
    dataset = shop.build(valid_questions([1]), tokenizer={"name": "tokenizer"})
    ids = dataset.tokens("train")[:]
    assert (ids.dtype, ids.max(), ids.tolist().count(1)) == (np.uint32, tokenizer.token_to_id("plus"), 1)
    (folder / "chat_template.jinja").write_text("{% for m in messages %}[{{ m.role }}]{{ m.content }}<eos>{% endfor %}")
    assert decode_prompt_and_answer(shop.build(valid_questions([1]), tokenizer={"name": "tokenizer"}))[0].endswith(
        "<eos>[assistant]"
    )


@pytest.mark.slow
def test_a_hub_chat_model_gets_the_ids_that_transformers_gives(shop, require_hub_model):
    from transformers import AutoTokenizer

    name = require_hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    dataset = shop.build([question("How many?")], tokenizer={"name": name}, sql={"template": "{{ question }}"})
    chat = [{"role": "user", "content": "How many?"}, {"role": "assistant", "content": "SELECT count(*) FROM orders"}]
    reference = AutoTokenizer.from_pretrained(name).apply_chat_template(chat, return_dict=True)["input_ids"]
    assert dataset.tokens("train")[:].tolist() == reference[:-1]  # The line break after the end token is left out.
    assert decode_prompt_and_answer(dataset)[1] == "SELECT count(*) FROM orders<|im_end|>"
    assert len(dataset.manifest.tokenizer.revision) == 40


def test_a_wide_schema_keeps_as_many_tables_as_fit_and_is_never_tokenized_whole(shop, monkeypatch):
    make_database(shop.databases / "wide.db", "".join(f"CREATE TABLE t{n} (a INT);" for n in range(100, 400)))
    lengths = []
    tokenize = Encoder.ids

    def record_length(self, text, preceding=""):
        lengths.append(len(text))
        return tokenize(self, text, preceding)

    monkeypatch.setattr(Encoder, "ids", record_length)
    questions = [question("t399" + "?" * n, "SELECT count(*) + 1 FROM t399", id=f"q{n}", db_id="wide") for n in (1, 60)]
    dataset = shop.build(questions, tokenizer=BYTE_TOKENIZER | {"context": 512}, sql={"answer_tokens": 100})
    for row in range(2):
        prompt = decode_prompt_and_answer(dataset, row=row)[0].removeprefix("<bos>")
        assert 0 <= 412 - (1 + len(prompt)) < len("CREATE TABLE t100 (a int);\n")
        assert "t399 (a" in prompt
    assert 0 < max(lengths) < 512
    assert ledger(dataset)["q1"]["detail"].endswith(" more.")
