"""The measures of the quality rules, against values worked out by hand and against plain Python."""

import gc
import random
import weakref
from collections import Counter

import pyarrow as pa
import pytest

from goldline.arrays import TextBuffer
from goldline.cleaning.c4 import apply_c4
from goldline.cleaning.quality import RULES, MeasuredText
from goldline.schemas.cleaning import C4Rules, FineWebRules, GopherRules


def segment(*texts):
    return MeasuredText(TextBuffer.of(pa.array(texts)))


def spell(text, spans):
    return [
        "".join(map(chr, text.characters[start:stop])) for start, stop in zip(spans.starts, spans.stops, strict=True)
    ]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Well-known, isn't it?", "Well - known , isn 't it ?"),
        ("It cost $1,200.50 (at 9:30)... twice -- really!", "It cost $ 1,200.50 ( at 9:30 ) ... twice -- really !"),
        ("See https://a.example/b-c?d=1 or J. Ng@x.org.", "See https://a.example/b-c?d=1 or J. Ng@x.org ."),
        ("«Café»\u00a0naïve 😀", "« Café » naïve 😀"),
    ],
)
def test_tokens_are_words_and_punctuation_marks(text, tokens):
    segmented = segment(text)
    assert spell(segmented, segmented.tokens) == tokens.split()


def test_lines_and_paragraphs_are_trimmed_and_stay_within_their_document():
    text = segment("  a b \r\nc\n \n\nd", "e", "", "\nf\n")
    assert spell(text, text.lines) == ["a b", "c", "d", "e", "f"]
    assert spell(text, text.paragraphs) == ["a b \r\nc", "d", "e", "f"]
    assert text.paragraphs.documents.tolist() == [0, 0, 1, 3]


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("min_words", "One, two - 3!", 3),
        ("min_mean_word_length", "é abc, 12345", 3),
        ("max_hashes", "#a b c", 1 / 4),
        ("max_ellipses", "a... b… c", 2 / 5),
        ("max_bullet_lines", " • a\n- b\n\nc - d\ne", 2 / 4),
        ("max_ellipsis_lines", "a... \nb…\nc..\nd", 2 / 4),
        ("min_alphabetic_words", "a1 22 b .", 2 / 4),
        ("min_stop_words", "the the of Then tothe", 2),
        ("max_duplicate_lines", "ab\ncd\nab\nab", 2 / 4),
        ("max_duplicate_line_characters", "ab\ncd\nab\nab", 4 / 11),
        ("max_duplicate_paragraphs", "a\nb\n\na\n\na\nb", 1 / 3),
        ("max_duplicate_paragraph_characters", "a\nb\n\na\n\na\nb", 3 / 11),
        ("max_top_2gram", "aa b x aa b y aa b", 12 / 18),
        ("max_duplicate_5grams", "a b c d ee x a b c d ee", 6 / 23),
        ("min_punctuated_lines", "Yes.\nNo?\nMenu\nMore:", 2 / 4),
        ("max_short_lines", "x" * 30 + "\n" + "x" * 31, 1 / 2),
        ("max_line_breaks", "a\n\nb c d", 2 / 4),
    ],
)
def test_a_measure_has_its_hand_worked_value_whatever_its_neighbours(key, text, value):
    assert RULES[key].measure(segment(text, "", text, "the end.")).tolist()[::2] == pytest.approx([value, value])


def test_every_threshold_has_a_rule():
    assert set(RULES) == {*GopherRules.model_fields, *FineWebRules.model_fields}


def test_repetition_equals_a_plain_count_on_random_documents():
    rng = random.Random(0)
    documents = [rng.choices(["a", "bb", "ççç"][: rng.randint(1, 3)], k=rng.randint(0, 60)) for _ in range(200)]
    text = segment(*map(" ".join, documents))
    for size in range(2, 11):
        expected_top, expected_duplicates = [], []
        for words in documents:
            length = max(len(" ".join(words)), 1)
            grams = [" ".join(words[start : start + size]) for start in range(len(words) - size + 1)]
            count, characters = max([(n, n * len(gram)) for gram, n in Counter(grams).items()], default=(0, 0))
            expected_top.append(characters / length if count > 1 else 0)
            covered = {n + k for n, gram in enumerate(grams) if gram in grams[:n] for k in range(size)}
            expected_duplicates.append(sum(len(words[n]) for n in covered) / length)
        assert text.share_in_top_ngram(size).tolist() == pytest.approx(expected_top)
        assert text.share_in_duplicate_ngrams(size).tolist() == pytest.approx(expected_duplicates)


def test_c4_removes_lines_and_citations_and_counts_the_sentences_that_are_left():
    kept = 'The mill[1] is old.[citation needed] It still turns!\n\nHe said "it is fine."'
    removed = [
        "Home",
        "Yes indeed.",
        "Read more about it...",
        "Please enable JavaScript now.",
        "This site uses cookies.",
    ]
    page = "\n\n".join([removed[0], kept, *removed[1:], f"A {'x' * 1001} word."])
    untouched = "  One more sentence here.\n\n\n"
    result = apply_c4(pa.array([page, untouched]), C4Rules())
    assert result.texts.to_pylist() == ['The mill is old. It still turns!\n\nHe said "it is fine."', untouched]
    assert result.sentence_counts.tolist() == [3, 1]
    assert {key: flags.sum() for key, flags in result.removed_by_rule.items()} == {
        "max_word_length": 1,
        "sentence_ends": 2,
        "min_line_words": 1,
        "javascript": 1,
        "policy_notices": 1,
    }


def test_a_measured_batch_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        text = segment("One two one two.\nOne two one two.")
        for rule in RULES.values():
            rule.measure(text)
        reference = weakref.ref(text)
        del text
        assert reference() is None
    finally:
        gc.enable()
