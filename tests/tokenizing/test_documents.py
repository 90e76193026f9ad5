"""Documents get exactly the ids of the `tokenizers` library, whichever engine tokenizes them."""

import json
import random
from collections import Counter

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

from goldline.arrays import TextBuffer, strings
from goldline.tokenizing.documents import DocumentTokenizer
from goldline.tokenizing.fast import byte_level, wordpiece
from goldline.tokenizing.fast.engine import RaggedIds
from goldline.tokenizing.pretrained import load_pretrained
from goldline.tokenizing.vocabulary import Vocabulary, serialize_tokenizer
from tests.corpus import prose

GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Fragments on which two tokenizer libraries are likely to disagree.
TRICKY_FRAGMENTS = [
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


def random_fragment(rng):
    if rng.random() < 0.95:
        return rng.choice(TRICKY_FRAGMENTS)
    return chr(rng.choice([rng.randrange(0xD800), rng.randrange(0x10000, 0x20000)]))


def random_texts(count, seed=0):
    rng = random.Random(seed)
    return ["".join(random_fragment(rng) for _ in range(rng.randint(0, 8))) for _ in range(count)]


def assert_matches_reference(vocabulary, texts):
    """Assert that the texts get the ids of the `tokenizers` library, and return how many each engine tokenized."""
    engine_counts = Counter()
    batches = DocumentTokenizer(vocabulary).encode(TextBuffer.of(strings(texts)), engine_counts)
    actual = [ids for batch in batches for ids in batch.to_pylist()]
    reference = vocabulary.tokenizer()
    reference.encode_special_tokens = True
    expected = reference.encode_batch_fast(texts, add_special_tokens=False)
    assert [text for text, ids, encoding in zip(texts, actual, expected, strict=True) if ids != encoding.ids] == []
    return {engine: count for engine, count in engine_counts.items() if count}


def all_pairs_vocabulary(pre_tokenizer, normalizer=None, **bpe_options):
    """Make a vocabulary that merges every pair of bytes, so that almost any difference in word splitting shows."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [(left, right) for left in alphabet for right in alphabet]
    random.Random(0).shuffle(merges)
    vocab = {token: token_id for token_id, token in enumerate([*alphabet, *map("".join, merges), "unmerged"])}
    tokenizer = Tokenizer(models.BPE(vocab, merges, **bpe_options))
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.normalizer = normalizer
    tokenizer.add_special_tokens(["<eos>"])
    tokenizer.add_tokens([AddedToken("<tool>", lstrip=True)])
    return Vocabulary(serialize_tokenizer(tokenizer, {"eos_token": "<eos>"}, None))


def regex_pre_tokenizer(digit_quantifier):
    split = pre_tokenizers.Split(Regex(SPLIT_PATTERN.replace("DIGITS", digit_quantifier)), "isolated")
    return pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


BYTE_LEVEL = pre_tokenizers.ByteLevel(add_prefix_space=False)
SINGLE_DIGITS = pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), BYTE_LEVEL])
TOKENIZER_FAMILIES = {
    "gpt2": lambda: all_pairs_vocabulary(BYTE_LEVEL),
    "smollm2": lambda: all_pairs_vocabulary(SINGLE_DIGITS),
    "llama3": lambda: all_pairs_vocabulary(regex_pre_tokenizer("{1,3}"), ignore_merges=True),
    "qwen2": lambda: all_pairs_vocabulary(regex_pre_tokenizer(""), normalizers.NFC()),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [GPT2, SMOLLM2, "trained"])
def test_ids_equal_the_reference_on_real_text_and_random_unicode(name, shared_data, require_hub_model):
    lines = [line for path in sorted((shared_data / "text").glob("*.jsonl")) for line in path.read_bytes().splitlines()]
    texts = [json.loads(line)["text"] for line in lines]
    if name == "trained":
        vocabulary = Vocabulary.train([text[:2000] for text in texts] + random_texts(5000, seed=1), 4000, None)
    else:
        vocabulary = load_pretrained(require_hub_model(name), None, None)
    assert assert_matches_reference(vocabulary, texts)["gigatoken"] > 0.99 * len(texts)
    assert assert_matches_reference(vocabulary, random_texts(10_000)).keys() == {"gigatoken", "tokenizers"}


@pytest.mark.parametrize("family", TOKENIZER_FAMILIES)
def test_ids_equal_the_reference_for_each_way_of_splitting_words(family):
    engine_counts = assert_matches_reference(TOKENIZER_FAMILIES[family](), ["unmerged", *random_texts(10_000)])
    assert engine_counts.keys() == {"gigatoken", "tokenizers"}


def test_a_new_unicode_character_would_get_other_ids_without_the_check_for_it(monkeypatch):
    vocabulary = TOKENIZER_FAMILIES["gpt2"]()
    # The second text is not in the sample on which the engines are compared, so only the check can catch it.
    texts = [prose(0), "a\U00010940a \U00010940.", *map(prose, reversed(range(32)))]
    assert_matches_reference(vocabulary, texts)
    monkeypatch.setattr(byte_level, "_is_unsafe_character", lambda code_point: False)
    with pytest.raises(AssertionError):
        assert_matches_reference(vocabulary, texts)


def test_a_difference_in_the_sample_sends_every_text_to_the_reference(monkeypatch):
    real_encode = byte_level.ByteLevelEngine.encode

    def encode_off_by_one(self, texts):
        ragged_ids, may_differ = real_encode(self, texts)
        return RaggedIds(ragged_ids.ids + 1, ragged_ids.offsets), may_differ

    monkeypatch.setattr(byte_level.ByteLevelEngine, "encode", encode_off_by_one)
    engine_counts = assert_matches_reference(Vocabulary.train([prose(1)], 300, None), [prose(2), prose(3)])
    assert engine_counts == {"tokenizers (gigatoken differed from it on a sample)": 2}


@pytest.mark.slow
def test_unigram_uses_the_reference(require_hub_model):
    vocabulary = load_pretrained(require_hub_model("google-t5/t5-small"), None, None)
    assert list(assert_matches_reference(vocabulary, random_texts(200))) == ["tokenizers (it is not BPE)"]


def wordpiece_tokenizer(normalizer):
    """Make a WordPiece tokenizer that knows each tricky character, and tells a word's start from its continuation."""
    characters = set("".join(TRICKY_FRAGMENTS))
    characters |= set(normalizers.BertNormalizer().normalize_str("".join(characters)))
    tokens = ["[UNK]", "the", *sorted(characters), *(f"##{character}" for character in sorted(characters))]
    tokenizer = Tokenizer(models.WordPiece({token: token_id for token_id, token in enumerate(tokens)}))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(["[SEP]"])
    return tokenizer


def as_vocabulary(tokenizer, eos_token):
    return Vocabulary(serialize_tokenizer(tokenizer, {"eos_token": eos_token}, None))


@pytest.mark.parametrize(
    "normalizer", [None, normalizers.BertNormalizer(), normalizers.BertNormalizer(lowercase=False)]
)
def test_wordpiece_ids_equal_the_reference_as_words_are_remembered_and_forgotten(normalizer, monkeypatch):
    monkeypatch.setattr("goldline.tokenizing.fast.bulk.BATCH_BYTES", 2000)
    monkeypatch.setattr(wordpiece, "MAX_KNOWN_BYTES", 10_000)
    vocabulary = as_vocabulary(wordpiece_tokenizer(normalizer), "[SEP]")
    texts = ["a\x0ba\x0ca", "a=\u0338a a\u2260a", "a" * 101 + ".a", *random_texts(2000)]
    assert list(assert_matches_reference(vocabulary, texts)) == ["tokenizers (word by word)"]
    assert assert_matches_reference(vocabulary, ["", ""]) == {}


def test_wordpiece_with_a_token_of_several_words_uses_the_reference():
    tokenizer = wordpiece_tokenizer(normalizers.BertNormalizer())
    tokenizer.add_tokens(["the a"])
    (engine,) = assert_matches_reference(as_vocabulary(tokenizer, "[SEP]"), ["The a"])
    assert engine == "tokenizers (it has added tokens, which may span several words)"
