"""Hints for mistyped names, and the removal of secrets from messages."""

import pytest

from goldline.errors import MAX_LISTED_CHOICES, InputError, closest_match, suggest

RECIPE_KEYS = [
    *("name", "kind", "sources", "where", "max_invalid", "split", "tokenizer", "train", "evaluate", "store"),
    *("workers", "ray", "schedule", "gates", "notify", "sql", "text", "traces", "decisions"),
]
TRAIN_KEYS = [
    *("model", "objective", "revision", "steps", "batch_size", "context", "learning_rate", "weight_decay", "seed"),
    *("checkpoint_every", "device", "base", "lora", "warmup", "decay", "pack", "compile", "turns", "grpo", "sdpo"),
]
OTHER_NAMES = [
    *("Europe/Paris", "Europe/Prague", "keep", "empty", "difficulty", "question", "author", "unusable", "group_size"),
    *("hidden_act", "query", "min_reward", "sha256", "top_k", "fsdp", "sft", "csv"),
]
KNOWN = RECIPE_KEYS + TRAIN_KEYS + OTHER_NAMES

TYPOS = {
    "swapped letters": {"spilt": "split", "emtpy": "empty", "unusabel": "unusable", "slq": "sql", "sha265": "sha256"},
    "a doubled letter": {"Europe/Pariss": "Europe/Paris", "sqll": "sql", "kkind": "kind", "trainn": "train"},
    "a dropped letter": {"kep": "keep", "splt": "split", "autor": "author", "nam": "name", "ources": "sources"},
    "a wrong letter": {"splut": "split", "tokeniser": "tokenizer", "batch_sise": "batch_size"},
    "another case": {"Name": "name", "SQL": "sql", "europe/paris": "Europe/Paris"},
    "singular or plural": {"step": "steps", "source": "sources", "kinds": "kind", "queries": "query"},
    "another separator": {"batch-size": "batch_size", "groupsize": "group_size", "learningRate": "learning_rate"},
    "two slips in a long name": {"dificulti": "difficulty", "lerning_rat": "learning_rate"},
}


@pytest.mark.parametrize("slip", TYPOS)
def test_a_typo_matches_the_known_word_in_its_own_spelling(slip):
    assert {typo: closest_match(typo, KNOWN) for typo in TYPOS[slip]} == TYPOS[slip]


@pytest.mark.parametrize(
    "word",
    [
        *("dpo", "ppo", "ddp", "gspo", "rft", "tsv", "test", "dora", "qlora", "speed", "dates", "top_p"),
        *("filters", "checks", "clean", "lr", "epochs", "max_reward", "sha512", "usable", "", "-"),
    ],
)
def test_a_different_thing_matches_nothing(word):
    assert closest_match(word, KNOWN) is None


def test_short_names_that_differ_by_a_letter_never_match_each_other():
    names = {"dpo", "sdpo", "grpo", "ppo", "ddp", "fsdp", "sft", "test", "text"}
    assert {closest_match(name, names - {name}) for name in names} == {None}


def test_the_nearest_of_several_matches_wins():
    assert closest_match("Steps", ["step", "steps", "stops"]) == "steps"
    assert closest_match("name", ["Name", "name"]) == "name"


def test_a_hint_names_the_match_or_else_lists_the_choices():
    assert suggest("spilt", iter(RECIPE_KEYS)) == 'Did you mean "split"?'
    assert suggest("dpo", ["sft", "sdpo", "grpo"]) == "Choose from: grpo, sdpo, sft."
    assert suggest("dpo", []) == "There is nothing to choose from."


def test_a_very_long_list_of_choices_is_cut():
    hint = suggest("other", [f"label_{number:04}" for number in range(MAX_LISTED_CHOICES + 1200)])
    assert hint.count("label_") == MAX_LISTED_CHOICES
    assert hint.endswith(", and 1,200 more.")


def test_an_input_error_hides_the_credentials_and_query_of_a_url():
    error = InputError("https://me:secret@example.invalid/a.csv?token=abc is empty.")
    assert str(error) == "https://example.invalid/a.csv?… is empty."


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("https://user:p@ss@host/a.csv", "https://host/a.csv"),
        ("https://host/a.csv?TOKEN", "https://host/a.csv?…"),
        ("https://host/@page/a.csv?sig=1&b=2", "https://host/@page/a.csv?…"),
        ("s3://bucket/part-?a.csv", "s3://bucket/part-?a.csv"),
    ],
)
def test_a_message_shows_an_address_without_its_secrets(address, shown):
    assert str(InputError(f"{address} is missing.")) == f"{shown} is missing."
