"""A row that the tokenizer can't spell gets a note, or is dropped if it is a gold query to train on."""

import string

import pyarrow as pa
import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from goldline.tokenizing.spelling import SpellingChecker
from goldline.tokenizing.vocabulary import Vocabulary, serialize_tokenizer
from tests.decisions import build_decisions, decision
from tests.shop import ledger, question
from tests.traces import PLAIN_TEMPLATE, build_traces, reply, user

SPECIAL_TOKENS = ["<eos>", "<bos>", "<unk>"]
ASCII = [*SPECIAL_TOKENS, *string.printable]


def make_tokenizer(tokens, model=models.BPE, **options):
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = Tokenizer(model(vocabulary, **options, **({"merges": []} if model is models.BPE else {})))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    return tokenizer


def make_byte_level(missing="", normalizer=None):
    tokenizer = make_tokenizer([*SPECIAL_TOKENS, *sorted(set(pre_tokenizers.ByteLevel.alphabet()) - set(missing))])
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    if normalizer:
        tokenizer.normalizer = normalizer
    return tokenizer


@pytest.mark.parametrize(
    ("tokenizer", "expected"),
    [
        (make_tokenizer(ASCII, unk_token="<unk>"), {1: ["é", "☃"], 2: ["\x04"]}),
        (make_tokenizer([token for token in ASCII if token != "\t"]), {1: ["é", "☃"], 2: ["\x04", "\t"]}),
        (make_tokenizer([*ASCII, *(f"<0x{byte:02X}>" for byte in range(256))], byte_fallback=True), {}),
        (make_byte_level(), {}),
        # These are the symbols for the byte 4, as in SmolLM2, and for the first of the snowman's three bytes.
        (make_byte_level(missing="Ąâ"), {1: ["☃"], 2: ["\x04"]}),
        (make_byte_level(normalizer=normalizers.Replace("é", "")), {1: ["é"]}),
    ],
)
def test_unknown_and_skipped_characters_are_found(tokenizer, expected):
    checker = SpellingChecker(Vocabulary(serialize_tokenizer(tokenizer, {"eos_token": "<eos>"}, None)))
    assert checker.find_unspellable(pa.array(["a b\n", "café ☃", "a\x04\tb", None])) == expected


def test_every_kind_marks_the_rows_whose_targets_it_cannot_spell(corpus, shop, tmp_path):
    make_tokenizer(ASCII).save(str(tmp_path / "tokenizer.json"))
    keys = {"tokenizer": {"name": str(tmp_path / "tokenizer.json"), "context": 900, "chat_template": PLAIN_TEMPLATE}}
    chats = [
        {"id": "plain", "messages": [user("A café?"), reply("Yes.")]},
        {"id": "odd", "messages": [user("Where?"), reply("A café.")]},
    ]
    questions = [question("Cafés?", id="plain"), question("Not?", "SELECT count(*), 'é' FROM orders", id="odd")]
    sql = shop.build(questions, [question("So?", "SELECT max(id), 'é' FROM orders", id="held")], **keys)
    datasets = [
        corpus.build([{"id": "plain", "text": "cafe"}, {"id": "odd", "text": "café"}], **keys),
        build_traces(tmp_path / "traces", chats, **keys),
        build_decisions(tmp_path / "decisions", [decision(0, id="plain"), decision(1, id="odd", state="é")], **keys),
    ]
    note = "unspellable: the tokenizer can't spell 'é' (U+00E9)."
    for dataset in datasets:
        assert {name: entry["detail"] for name, entry in ledger(dataset).items()} == {"plain": None, "odd": note}
    entries = ledger(sql)
    assert [entries[name]["reason"] for name in ("plain", "odd", "held")] == [None, "unspellable-gold", None]
    assert entries["held"]["detail"] == note


def test_a_word_that_becomes_the_unknown_token_is_noted(corpus, tmp_path):
    tokenizer = make_tokenizer([*SPECIAL_TOKENS, "a", "b", "ab"], models.WordLevel, unk_token="<unk>")
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    records = [{"id": "plain", "text": "a ab"}, {"id": "odd", "text": "a ba"}]
    dataset = corpus.build(records, tokenizer={"name": str(tmp_path / "tokenizer.json")})
    assert [name for name, entry in ledger(dataset).items() if entry["detail"]] == ["odd"]


def test_bpe_dropout_is_turned_off():
    tokenizer = Tokenizer(models.BPE({"a": 0, "aa": 1}, [("a", "a")], dropout=0.9))
    stored = Vocabulary(serialize_tokenizer(tokenizer, {}, None)).tokenizer()
    assert stored.encode("a" * 40).ids == [1] * 20
