import json
import random
from collections import Counter

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

from goldline.arrays import TextBuffer, strings
from goldline.tokenizing import fast
from goldline.tokenizing.documents import DocumentTokenizer
from goldline.tokenizing.pretrained import load_pretrained
from goldline.tokenizing.vocabulary import Vocabulary, files_of
from tests.corpus import prose

GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
BITS = [
    *("<eos>", "<bos>", "<|endoftext|>", "<|im_end|>", "<|im_start|>", "[SEP]", "</s>", "<tool>"),
    *("'s", "'S", "'ll", "'\u017f", " ", "  ", "\n", "\r\n", "\t", "\xa0", "\x85", "\x1c", "\x00", "\x04", "\u2028"),
    *("the", " The", "a", "1", "2026", "²", "½", "٣", ".", "!?", "/", "é", "e\u0301", "\u0323\u0301", "\u0d3b\u0334"),
    *(
        "世界",
        "한",
        "\u1100\u1161",
        "น้ำ",
        "कि",
        "😀",
        "👩‍🔬",
        "\U0001fae8",
        "\U0001faea",
        "\U00010940",
        "\U00011de0",
        "\u0295",
    ),
]
SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def generated(count, seed=0):
    draw = random.Random(seed)

    def bit():
        return (
            draw.choice(BITS)
            if draw.random() < 0.95
            else chr(draw.choice([draw.randrange(0xD800), draw.randrange(0x10000, 0x20000)]))
        )

    return ["".join(bit() for _ in range(draw.randint(0, 8))) for _ in range(count)]


def compare(vocabulary, texts):
    """Holds the ids to the library's own, and tells which engines gave them."""
    reference, engines = vocabulary.tokenizer(), Counter()
    reference.encode_special_tokens = True
    found = [
        ids
        for lists in DocumentTokenizer(vocabulary).encode(TextBuffer.of(strings(texts)), engines)
        for ids in lists.to_pylist()
    ]
    expected = reference.encode_batch_fast(texts, add_special_tokens=False)
    assert [text for text, ids, one in zip(texts, found, expected, strict=True) if ids != one.ids] == []
    return +engines


def telling(splitter, normalizer=None, **options):
    """A vocabulary with every pair of bytes in it, so that nearly any difference in parting words shows."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    pairs = [(a, b) for a in letters for b in letters]
    random.Random(0).shuffle(pairs)
    vocabulary = {token: n for n, token in enumerate([*letters, *map("".join, pairs), "unmerged"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, pairs, **options))
    tokenizer.pre_tokenizer, tokenizer.normalizer = splitter, normalizer
    tokenizer.add_special_tokens(["<eos>"])
    tokenizer.add_tokens([AddedToken("<tool>", lstrip=True)])
    return Vocabulary(files_of(tokenizer, {"eos_token": "<eos>"}, None))


def splitting(digits):
    pattern = pre_tokenizers.Split(Regex(SPLIT_PATTERN.replace("DIGITS", digits)), "isolated")
    return pre_tokenizers.Sequence([pattern, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


PLAIN = pre_tokenizers.ByteLevel(add_prefix_space=False)
SHAPES = {
    "gpt2": lambda: telling(PLAIN),
    "smollm2": lambda: telling(pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), PLAIN])),
    "llama3": lambda: telling(splitting("{1,3}"), ignore_merges=True),
    "qwen2": lambda: telling(splitting(""), normalizers.NFC()),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [GPT2, SMOLLM2, "trained"])
def test_ids_equal_the_reference_on_real_text_and_generated_unicode(name, shared_data, hub_model):
    lines = [line for path in sorted((shared_data / "text").glob("*.jsonl")) for line in path.read_bytes().splitlines()]
    texts = [json.loads(line)["text"] for line in lines]
    if name == "trained":
        vocabulary = Vocabulary.train([text[:2000] for text in texts] + generated(5000, 1), 4000, None)
    else:
        vocabulary = load_pretrained(hub_model(name), None, None)
    assert compare(vocabulary, texts)["gigatoken"] > 0.99 * len(texts)
    assert compare(vocabulary, generated(10_000)).keys() == {"gigatoken", "tokenizers"}


@pytest.mark.parametrize("shape", SHAPES)
def test_ids_equal_the_reference_for_each_way_of_parting_words(shape):
    assert compare(SHAPES[shape](), ["unmerged", *generated(10_000)]).keys() == {"gigatoken", "tokenizers"}


def test_without_the_guard_a_new_character_does_differ(monkeypatch):
    vocabulary, texts = SHAPES["gpt2"](), [*map(prose, range(32)), "a\U00010940a \U00010940.", prose(0)][::-1]
    compare(vocabulary, texts)
    monkeypatch.setattr(fast, "_is_doubtful", lambda point: False)
    with pytest.raises(AssertionError):
        compare(vocabulary, texts)


def test_a_difference_in_the_sample_sends_all_to_the_reference(monkeypatch):
    encode = fast.Fast.encode

    def off_by_one(self, texts):
        ragged, doubtful = encode(self, texts)
        return fast.Ragged(ragged.ids + 1, ragged.offsets), doubtful

    monkeypatch.setattr(fast.Fast, "encode", off_by_one)
    engines = compare(Vocabulary.train([prose(1)], 300, None), [prose(2), prose(3)])
    assert engines == {"tokenizers (gigatoken differed from it on a sample)": 2}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "google-t5/t5-small"])
def test_wordpiece_and_unigram_go_through_the_reference(name, hub_model):
    assert list(compare(load_pretrained(hub_model(name), None, None), generated(200))) == ["tokenizers (it is not BPE)"]
