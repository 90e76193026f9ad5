"""`overrides` and `--set` change any recipe key for one run."""

import copy
import os
from pathlib import Path

import pytest

import goldline
from goldline import InputError
from goldline.config.load import load_recipe
from goldline.config.overrides import apply_overrides, parse_assignments
from tests.shop import valid_questions

RECIPE = "name: shop\nkind: sql\nsources: [train.jsonl]\nsql: {databases: databases}\ntrain: {model: m, steps: 9}\n"


@pytest.mark.parametrize(
    ("recipe", "overrides", "expected"),
    [
        ({"train": {"model": "m"}}, {"train.steps": 5}, {"train": {"model": "m", "steps": 5}}),
        ({}, {"train.lora.rank": 8}, {"train": {"lora": {"rank": 8}}}),
        ({"split": {"test": 0.1}}, {"split": {"seed": 2}}, {"split": {"test": 0.1, "seed": 2}}),
        ({"sources": ["a", "b"]}, {"sources": ["c"]}, {"sources": ["c"]}),
        ({"sources": ["a", "b"]}, {"sources.1.split": "test"}, {"sources": ["a", {"path": "b", "split": "test"}]}),
        ({"sources": "a"}, {"sources.0.path": Path("b")}, {"sources": [{"path": "b"}]}),
        ({"sources": "a"}, {"sources.1": "b"}, {"sources": ["a", "b"]}),
        (
            {"schedule": "0 3 * * *"},
            {"schedule.timezone": "CET"},
            {"schedule": {"cron": "0 3 * * *", "timezone": "CET"}},
        ),
        ({"train": {"model": "m"}}, {"train.model": {"hidden_size": 8}}, {"train": {"model": {"hidden_size": 8}}}),
        ({"split": {"test": 0.1}}, {"split": {}}, {"split": {}}),
        (
            {"sources": [{"path": "a", "split": "test"}]},
            {"sources.0.table": [{}]},
            {"sources": [{"split": "test", "table": [{}]}]},
        ),
        ({}, {"checks.columns.2024.min": 1}, {"checks": {"columns": {"2024": {"min": 1}}}}),
        (
            {"checks": {"columns": {2024: {"max": 2}}}},
            {"checks.columns.2024.min": 1},
            {"checks": {"columns": {"2024": {"max": 2, "min": 1}}}},
        ),
        ({"gates": {"rows_fall": 0.2}}, {"gates.rows_fall": None}, {"gates": {"rows_fall": None}}),
    ],
)
def test_an_override_changes_only_its_key_and_not_the_callers_recipe(recipe, overrides, expected):
    original = copy.deepcopy(recipe)
    assert apply_overrides(recipe, overrides) == expected
    assert recipe == original


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("50", 50),
        ("1e-4", 0.0001),
        ("false", False),
        ("null", None),
        ("no", "no"),
        ("007", "007"),
        ("'50'", "50"),
        ("[easy, hard]", ["easy", "hard"]),
        ("{rank: 8}", {"rank": 8}),
        ("* * * * *", "* * * * *"),
        ("year >= 2020 AND tag = '#1'", "year >= 2020 AND tag = '#1'"),
        ("Be brief: no prose # ever", "Be brief: no prose # ever"),
    ],
)
def test_a_value_on_the_command_line_is_read_as_it_was_meant(typed, value):
    assert parse_assignments([f"key={typed}"]) == {"key": value}


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["train.steps"], "the form KEY=VALUE"),
        (["train.steps=1", "train.steps=2"], "given twice"),
        (["train..steps=1"], "names no key"),
        (["sql.difficulty=[easy"], "override sql.difficulty, .*not valid YAML"),
        (["train.step=5"], r'r.yaml, override train.step: unknown key "step". Did you mean "steps"'),
        (["trian.steps=5"], r'r.yaml, override trian.steps: unknown key "trian". Did you mean "train"'),
        (["steps=5"], "It belongs in a section: write train.steps."),
        (["train.steps=0"], r"r.yaml, override train.steps: in `train`, steps is 0"),
        (["sources.3.path=x"], "override sources.3.path: .*there is no item 3"),
        (["sources.path=x"], r"is a list. .*`sources.0.path`"),
        (["train.model.hidden_size=8"], "`train.model` is a single value"),
        (["split.0=8"], "override split.0: "),
    ],
)
def test_a_mistake_names_the_override_instead_of_a_line(tmp_path, assignments, message):
    (tmp_path / "r.yaml").write_text(RECIPE)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "r.yaml", parse_assignments(assignments))


def test_a_build_with_overrides_equals_a_build_of_the_edited_recipe(shop, tmp_path):
    recipe = shop.recipe(valid_questions(range(40)))
    overridden = goldline.build(recipe, overrides={"split.test": 0.5, "sql.sample_values": 1})
    assert overridden.manifest.rows["test"] > 0
    assert goldline.build(recipe).manifest.rows["test"] == 0
    edited = shop.recipe(valid_questions(range(40)), split={"validation": 0, "test": 0.5}, sql={"sample_values": 1})
    assert goldline.build(edited, store=tmp_path / "edited").version == overridden.version


@pytest.mark.parametrize(
    "text", ["train.steps=3\r\n\r\n split.seed = 7\n", '{"train.steps": 3,\n "split": {"seed": 7}}']
)
def test_overrides_may_be_text_as_typed_in_the_prefect_ui(tmp_path, text):
    (tmp_path / "r.yaml").write_text(RECIPE)
    recipe = load_recipe(tmp_path / "r.yaml", text).recipe
    assert (recipe.train.steps, recipe.split.seed) == (3, 7)


def test_a_recipe_from_a_pipe_can_be_loaded_twice():
    reader, writer = os.pipe()
    os.write(writer, RECIPE.encode())
    os.close(writer)
    steps = [load_recipe(f"/dev/fd/{reader}", overrides).recipe.train.steps for overrides in ({}, {"train.steps": 3})]
    os.close(reader)
    assert steps == [9, 3]
