"""Loading a recipe: YAML parsing, defaults, and the messages for mistakes."""

import pytest

import goldline
from goldline import InputError
from goldline.config.load import load_recipe
from tests.shop import valid_questions

MINIMAL = "name: shop\nkind: sql\nsources: [train.jsonl]\nsql:\n  databases: databases\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "  dificulty: [easy]\n", r':6: unknown key "dificulty". Did you mean "difficulty"'),
        (MINIMAL + "spilt: {}\n", r':6: unknown key "spilt". Did you mean "split"'),
        (MINIMAL + "train:\n  model: m\n  step: 3\n", r':8: unknown key "step". Did you mean "steps"'),
        (MINIMAL + "train:\n  model: m\n  steps: 0\n", r":8: in `train`, steps is 0"),
        (MINIMAL.replace("[train.jsonl]", "[{path: a, splt: test}]"), r':3: unknown key "splt". Did you mean "split"'),
        (MINIMAL.replace("[train.jsonl]", "[{path: a, columns: {questoin: q}}]"), r'no field "questoin"'),
        (MINIMAL + "  drop: [emtpy]\n", r':6: .*Did you mean "empty"'),
        (MINIMAL + "  template: '{{ schema }}'\n", r":6: the template leaves out the question"),
        (MINIMAL + "split: {test: 1.5}\n", r":6: `split.test` can't be 1.5"),
        (MINIMAL + "split: {test: 0.5, validation: 0.5}\n", "nothing for train"),
        (MINIMAL + "split: 3\n", r":6: `split` must hold keys and values"),
        (MINIMAL + "name: other\n", r':6: "name" is given twice'),
        (MINIMAL + "where: [\n", "not valid YAML"),
        (MINIMAL.replace("shop", "../up"), r":1: the name becomes a folder"),
        (MINIMAL.replace("kind: sql", "kind: sqll"), r':2: there is no kind "sqll"'),
        ("", "not a recipe"),
    ],
)
def test_an_error_names_the_mistake_and_its_line(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "r.yaml")


def test_dates_and_no_stay_strings_and_exponents_are_numbers(tmp_path):
    (tmp_path / "r.yaml").write_text(MINIMAL.replace("shop", "2024-01-01") + "train: {model: no, learning_rate: 1e-4}")
    recipe = load_recipe(tmp_path / "r.yaml").recipe
    assert (recipe.name, recipe.train.model, recipe.train.learning_rate) == ("2024-01-01", "no", 0.0001)


def test_a_mapping_with_only_the_required_keys_builds(shop, monkeypatch):
    shop.write("train.jsonl", valid_questions(range(5)))
    monkeypatch.chdir(shop.folder)
    dataset = goldline.build(
        {"name": "shop", "kind": "sql", "sources": "train.jsonl", "sql": {"databases": "databases"}}
    )
    assert dataset.manifest.rows["read"] == 5
    assert dataset.manifest.settings["split"] == {
        "validation": 0.02,
        "test": 0.02,
        "seed": 1337,
        "group": None,
        "by": None,
    }
