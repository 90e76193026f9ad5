import random

import numpy as np
import pytest

from goldline.arrays import TextBuffer, strings
from goldline.matching import sketches
from goldline.matching.exact import fold_texts
from goldline.matching.words import Words
from goldline.schemas.folding import fold
from tests.corpus import WORDS, jaccard, prose

TRICKY = [
    *"aAeZ@[`{ \t\n\r\x0b\x1c\x00\x85\xa0\u2028\u200b\xad\u0301\u0323\u0345ßẞİ\u0131Σςﬁ①\uff21㎒ᾳꭰ한\u1100\u1161世😀¨",
    "  ",
]


def words_of(*texts):
    batch = fold_texts(TextBuffer.of(strings(texts)))
    words = Words.of(batch)
    spelled = [batch.data[a:b].tobytes().decode() for a, b in zip(words.starts, words.stops, strict=True)]
    return spelled, words


def test_folding_whole_buffers_equals_folding_each_text():
    draw = random.Random(1)
    for _ in range(200):
        texts = ["".join(draw.choices(TRICKY, k=draw.randint(0, 9))) for _ in range(draw.randint(1, 20))]
        assert fold_texts(TextBuffer.of(strings(texts))).array().to_pylist() == list(map(fold, texts))


def test_words_end_at_punctuation_and_each_letter_of_an_unspaced_script_is_one():
    spelled, words = words_of("It’s CAFÉ—no_1", "", "世界abc。น้ำ😀x", "a")
    assert spelled == ["it", "s", "café", "no", "1", "世", "界", "abc", "น้ํ", "า", "😀", "x", "a"]
    assert words.counts.tolist() == [5, 0, 7, 1]


def test_words_have_one_hash_exactly_when_they_are_equal():
    stems = [*WORDS[:50], *("x" * n + end + "y" * m for n in range(20) for end in "ab" for m in (0, 8, 17))]
    spelled, words = words_of(" ".join(stems), ",".join(reversed(stems)))
    assert len(set(zip(spelled, words.hashes, strict=True))) == len(set(spelled)) == len(set(words.hashes))


@pytest.mark.parametrize("length", [8, 40, 400, 4000])
def test_sketches_estimate_the_jaccard_index_without_bias(length):
    pairs = []
    for seed in range(200):
        text = prose(seed, length).split()
        pairs.append((text, text[: length * 7 // 8] + prose(-seed - 1, length // 4).split()))
    _, words = words_of(*(" ".join(text) for pair in pairs for text in pair))
    matrix = sketches.as_matrix(sketches.sketch(words))
    errors = sketches.similarity(matrix[::2], matrix[1::2]) - [jaccard(*pair) for pair in pairs]
    assert abs(errors.mean()) < 0.01
    assert np.std(errors) < 0.05


def test_a_sketch_does_not_depend_on_its_neighbours_or_on_repeats():
    cycle = "one two three four five six "
    alone = sketches.sketch(words_of(cycle * 3)[1])
    among = sketches.sketch(words_of(prose(1), "too few words", cycle * 50_000)[1])
    assert among.to_pylist()[1:] == [None, alone[0].as_py()]
