"""Vectorized folding, word splitting and MinHash sketches."""

import os
import random
import subprocess
import sys

import numpy as np
import pytest

from goldline.arrays import TextBuffer, strings
from goldline.matching import sketches
from goldline.matching.exact import fold_texts
from goldline.matching.words import Words
from goldline.schemas.folding import fold
from tests.corpus import WORDS, jaccard, prose

HARD_TO_FOLD = [
    *"aAeZ@[`{ \t\n\r\x0b\x1c\x00\x85\xa0\u2028\u200b\xad\u0301\u0323\u0345ßẞİ\u0131Σςﬁ①\uff21㎒ᾳꭰ한\u1100\u1161世😀¨",
    "  ",
]


def split_words(*texts):
    """Return the texts' words as strings, and their `Words`."""
    batch = fold_texts(TextBuffer.of(strings(texts)))
    words = Words.of(batch)
    word_texts = [
        batch.data[start:stop].tobytes().decode() for start, stop in zip(words.starts, words.stops, strict=True)
    ]
    return word_texts, words


def sketch(words):
    return sketches.compute_sketches(words.ngrams(5), len(words.counts))


def test_vectorized_folding_equals_folding_each_text():
    rng = random.Random(1)
    for _ in range(200):
        texts = ["".join(rng.choices(HARD_TO_FOLD, k=rng.randint(0, 9))) for _ in range(rng.randint(1, 20))]
        assert fold_texts(TextBuffer.of(strings(texts))).array().to_pylist() == list(map(fold, texts))


def test_words_end_at_punctuation_and_at_each_letter_of_a_script_without_spaces():
    word_texts, words = split_words("It’s CAFÉ—no_1", "", "世界abc。น้ำ😀x", "a")
    assert word_texts == ["it", "s", "café", "no", "1", "世", "界", "abc", "น้ํ", "า", "😀", "x", "a"]
    assert words.counts.tolist() == [5, 0, 7, 1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ปี2020", ["ปี", "2020"]),
        ("ที่iphone", ["ที่", "iphone"]),
        ("❤\ufe0fyou", ["❤", "you"]),
        ("葛\U000e0100x", ["葛", "x"]),
        ("हिन्दी2", ["हिन्दी2"]),
    ],
)
def test_a_character_that_is_a_word_by_itself_keeps_its_marks_and_nothing_more(text, expected):
    assert split_words(text)[0] == expected


@pytest.mark.slow
def test_damaged_compiled_code_is_compiled_again(tmp_path):
    code = (
        "from goldline.arrays import TextBuffer, strings; from goldline.matching.exact import fold_texts;"
        "print(fold_texts(TextBuffer.of(strings([' A  b ']))).array()[0])"
    )

    def fold_in_new_process():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)

    assert fold_in_new_process() == "a b\n"
    for suffix in ("nbi", "nbc"):
        (stored,) = tmp_path.rglob(f"*.{suffix}")
        stored.write_bytes(b"")
        assert fold_in_new_process() == "a b\n"
        assert stored.stat().st_size > 0


def test_ngrams_are_the_runs_of_words_within_each_text():
    texts = ["a b c a b c", "", "a b", "c a b c"]
    ngrams = split_words(*texts)[1].ngrams(3)
    assert ngrams.text_indices.tolist() == [0, 0, 0, 0, 3, 3]
    assert ngrams.first_words.tolist() == [0, 1, 2, 3, 8, 9]
    abc, bca, cab = ngrams.hashes[:3].tolist()
    assert len({abc, bca, cab}) == 3
    assert ngrams.hashes[3:].tolist() == [abc, cab, abc]


def test_ngram_hashes_are_stable():
    """A dataset stores the hashes of a `decontaminate` benchmark's passages, so others would change its version."""
    _, words = split_words("One naïve 世 antidisestablishmentarianism")
    assert words.ngrams(2).hashes.tolist() == [10478098166281910762, 9521461285650435170, 5043501487689883653]


def test_words_have_equal_hashes_exactly_when_they_are_equal():
    vocabulary = [*WORDS[:50], *("x" * n + end + "y" * m for n in range(20) for end in "ab" for m in (0, 8, 17))]
    word_texts, words = split_words(" ".join(vocabulary), ",".join(reversed(vocabulary)))
    assert len(set(zip(word_texts, words.hashes, strict=True))) == len(set(word_texts)) == len(set(words.hashes))


@pytest.mark.parametrize("length", [8, 40, 400, 4000])
def test_sketches_estimate_the_jaccard_index_without_bias(length):
    pairs = []
    for seed in range(200):
        text = prose(seed, length).split()
        pairs.append((text, text[: length * 7 // 8] + prose(-seed - 1, length // 4).split()))
    _, words = split_words(*(" ".join(text) for pair in pairs for text in pair))
    matrix = sketches.as_matrix(sketch(words))
    errors = sketches.similarity(matrix[::2], matrix[1::2]) - [jaccard(*pair) for pair in pairs]
    assert abs(errors.mean()) < 0.01
    assert np.std(errors) < 0.05


def test_a_sketch_does_not_depend_on_the_rest_of_its_batch_or_on_repeated_ngrams():
    cycle = "one two three four five six "
    alone = sketch(split_words(cycle * 3)[1])
    in_batch = sketch(split_words(prose(1), "too few words", cycle * 50_000)[1])
    assert in_batch.to_pylist()[1:] == [None, alone[0].as_py()]
