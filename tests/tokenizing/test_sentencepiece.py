"""SentencePiece-style BPE gets exactly the ids of the `tokenizers` library, mostly from gigatoken."""

import random

import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

from tests.tokenizing.test_documents import as_vocabulary, assert_matches_reference, random_fragment

CHARACTERS = "▁athe1.,<>/\n\té世😀"
FRAGMENTS = [*CHARACTERS, " ", " ", "  ", "> </", "<0x41>", "<s>", "s>", "\n\n", "<tool>", "a b", "a▁b", "word"]

REPLACE = normalizers.Replace(" ", "▁")
PREPEND_AND_REPLACE = normalizers.Sequence([normalizers.Prepend("▁"), REPLACE])
STYLES = {
    "llama2": (PREPEND_AND_REPLACE, None),
    "mistral": (None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
    "gemma": (REPLACE, pre_tokenizers.Split(" ", "merged_with_previous")),
    "always-and-split": (None, pre_tokenizers.Metaspace(prepend_scheme="always", split=True)),
    "never": (None, pre_tokenizers.Metaspace(prepend_scheme="never", split=False)),
    "prepend-and-metaspace": (PREPEND_AND_REPLACE, pre_tokenizers.Metaspace(prepend_scheme="first", split=True)),
}


def make_tokenizer(style, crossing_merges=(), missing_bytes=(), **bpe_options):
    """Make a tokenizer with random merges. Only `crossing_merges` join the end of a word with the next space."""
    rng = random.Random(0)
    pieces, merges = list(CHARACTERS), []
    while len(merges) < 400:
        left, right = rng.choice(pieces[:60]), rng.choice(pieces[:60])
        if "▁" not in (left + right).lstrip("▁") and (left, right) not in merges:
            merges.append((left, right))
            pieces.append(left + right)
    merges = [*crossing_merges, *merges]
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256) if byte not in missing_bytes]
    tokens = dict.fromkeys(["<unk>", "<s>", "</s>", *byte_tokens, *pieces, *map("".join, merges)])
    vocab = {token: token_id for token_id, token in enumerate(tokens)}
    tokenizer = Tokenizer(
        models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True, **bpe_options)
    )
    tokenizer.normalizer, tokenizer.pre_tokenizer = STYLES[style]
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    return tokenizer


def count_engines(tokenizer, text_count=1500):
    """Assert that random texts get the reference's ids, and return how many each engine tokenized."""
    rng = random.Random(0)
    texts = [
        "".join(rng.choice(FRAGMENTS) if rng.random() < 0.8 else random_fragment(rng) for _ in range(length))
        for length in rng.choices([0, 1, 2, 3, 5, 8, 40], k=text_count)
    ]
    return assert_matches_reference(as_vocabulary(tokenizer, "</s>"), texts)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("crossing_merges", [[], [("▁", "<"), (">", "▁<")], [("▁", "a"), ("▁a", "▁a")]])
def test_gigatoken_tokenizes_every_text_for_each_way_of_marking_spaces(style, crossing_merges):
    assert list(count_engines(make_tokenizer(style, crossing_merges))) == ["gigatoken"]


@pytest.mark.parametrize("style", STYLES)
def test_added_tokens_are_matched_as_the_reference_matches_them(style):
    tokenizer = make_tokenizer(style)
    # The text "s>" also occurs inside special tokens, where the reference overlooks it.
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("\n", "\n\n", "▁▁", "s>")])
    tokenizer.add_tokens([AddedToken("a▁b", normalized=True), AddedToken("word", normalized=False, single_word=True)])
    tokenizer.add_tokens([AddedToken("<tool>", normalized=False, lstrip=True, rstrip=True)])
    assert count_engines(tokenizer).keys() == {"gigatoken", "tokenizers"}
    assert assert_matches_reference(as_vocabulary(tokenizer, "</s>"), ["the\n\n hat\nate"]) == {"gigatoken": 1}


def test_a_text_that_needs_a_missing_byte_token_goes_to_the_reference():
    tokenizer = make_tokenizer("gemma", missing_bytes=b"\tw\xe2")
    assert count_engines(tokenizer).keys() == {"gigatoken", "tokenizers"}
    # A tab has a token of its own, as in Gemma, so it doesn't need its byte token.
    assert assert_matches_reference(as_vocabulary(tokenizer, "</s>"), ["a\ta", "w"]) == {
        "gigatoken": 1,
        "tokenizers": 1,
    }


def test_tokenizers_that_gigatoken_would_get_wrong_use_the_reference():
    normalizing, splitting = make_tokenizer("llama2"), make_tokenizer("llama2")
    normalizing.normalizer = normalizers.Sequence([normalizers.NFKC(), REPLACE])
    splitting.pre_tokenizer = pre_tokenizers.Digits(individual_digits=True)
    tokenizers_by_reason = {
        "it sets ignore_merges": make_tokenizer("mistral", ignore_merges=True),
        "it merges byte tokens": make_tokenizer("mistral", [("<0x61>", "t")]),
        "its normalizer does more than mark spaces": normalizing,
        "it splits words in a way that gigatoken doesn't": splitting,
    }
    for reason, tokenizer in tokenizers_by_reason.items():
        assert list(count_engines(tokenizer, 100)) == [f"tokenizers ({reason})"]
