"""The signatures that suggest pairs of texts, and the full comparison that decides."""

import itertools
import random
import string
from collections import defaultdict

import numpy as np
import pytest

from goldline.arrays import strings
from goldline.matching.compare import ComparedTexts
from goldline.matching.exact import digests
from goldline.matching.signatures import compute_signatures
from goldline.schemas.folding import SMALL_NUMERALS, fold, fold_document, fold_loosely
from tests.corpus import WORDS, jaccard, prose


def signatures(texts):
    return compute_signatures(strings(texts), near=False, broad_leaks=True)


def test_texts_that_fold_loosely_to_the_same_have_the_same_coarse_digest():
    marks = [*string.punctuation, " ", "\n", *map(chr, [*range(0xA0, 0xC0), 0x2BC, 0x301, *range(0x2010, 0x2040)])]
    marks += [chr(code) for code in (0x60C, 0x61F, 0x964, 0x1362, 0x2212, *range(0x3001, 0x3020), 0x30FB, 0xFF0C)]
    words = ["top", "UP", "5", "é", "世", "да"]
    texts = [f"{a}{mark}{b}{end}" for a, b in itertools.product(words, words) for mark in marks for end in ("", mark)]
    texts += ["İs", "is", "❤\ufe0f", "❤", "2³", "2^3", "2₃", "2_3", "1½", "1 ½"]
    digests_by_key = defaultdict(set)
    for text, digest in zip(texts, signatures(texts).coarse_digests.to_pylist(), strict=True):
        digests_by_key[fold_loosely(text)].add(digest)
    assert len(digests_by_key) < 0.8 * len(texts)
    assert {key for key, found in digests_by_key.items() if len(found) > 1} == set()
    assert len(set(signatures([*words, "a<b", "a>b"]).coarse_digests.to_pylist())) == 8


def test_an_exponent_changes_the_copy_digest_of_a_short_document_and_never_the_digest_that_groups_it():
    texts = ["Is 2³?", f"2³ {prose(1, 400)}", "is 23?", "m²", "", "1½"]
    folded = ["is 2^3?", f"23 {prose(1, 400)}", "is 23?", "m2", "", "1 1\u20442"]
    assert list(map(fold_document, texts)) == folded
    assert signatures(texts).copy_digests == digests(strings(folded))
    numerals = [f"{digit}{numeral}" for digit in "5\uff15\u0665x" for numeral in SMALL_NUMERALS]
    assert signatures(numerals).copy_digests == digests(strings(list(map(fold_document, numerals))))
    assert signatures(texts).digests == digests(strings(list(map(fold, texts))))


def test_any_20_words_have_a_fingerprint_and_keep_their_fingerprints_inside_a_longer_text():
    words = prose(1, 1000).split()
    excerpts = [" ".join(words[start : start + 20]) for start in range(981)]
    whole, *parts = map(set, signatures([" ".join(words), *excerpts]).fingerprints.to_pylist())
    assert all(parts)
    assert set().union(*parts) == whole
    assert len(whole) < 0.3 * len(words)


def test_jaccard_is_exact_and_never_exceeds_its_bound():
    rng = random.Random(1)
    base = rng.choices(WORDS[:3], k=60) + prose(1, 100).split()
    texts = [base[rng.randrange(80) :][: rng.randint(5, 160)] + prose(n, n % 7).split() for n in range(40)]
    left, right = np.array(list(itertools.combinations(range(40), 2))).T
    compared = ComparedTexts([" ".join(text) for text in texts])
    expected = [jaccard(texts[a], texts[b]) for a, b in zip(left, right, strict=True)]
    assert compared.jaccard(left, right).tolist() == expected
    assert (compared.max_jaccard(left, right) >= expected).all()


@pytest.mark.parametrize(
    ("one", "other", "counts"),
    [
        ("x > 5", "x < 5", True),
        ("is -1", "is 1", True),
        ("a != b", "a = b", True),
        ("c++ too", "c too", True),
        ("6 * 2", "6 / 2", True),
        ("x>5", "x > 5", False),
        ("covid-19", "covid 19", False),
        ("a\n> > quote", "a quote", False),
        ("**bold**, /* too */", "bold too", False),
    ],
)
def test_a_sign_changes_the_four_ngrams_that_span_it(one, other, counts):
    compared = ComparedTexts([f"{prose(1, 50)} {middle} {prose(2, 52)}" for middle in (one, other)])
    assert compared.jaccard(np.array([0]), np.array([1])).tolist() == [96 / 104 if counts else 1]
