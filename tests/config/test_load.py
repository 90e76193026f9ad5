import pytest

import goldline
from goldline import InputError
from goldline.config.load import load_recipe
from tests.shop import sound

HEAD = "name: shop\nkind: sql\nsources: [train.jsonl]\nsql:\n  databases: databases\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "  dificulty: [easy]\n", r':6: unknown key "dificulty". Did you mean "difficulty"'),
        (HEAD + "spilt: {}\n", r':6: unknown key "spilt". Did you mean "split"'),
        (HEAD + "train:\n  model: m\n  step: 3\n", r':8: unknown key "step". Did you mean "steps"'),
        (HEAD + "train:\n  model: m\n  steps: 0\n", r":8: in `train`, steps is 0"),
        (HEAD.replace("[train.jsonl]", "[{path: a, splt: test}]"), r':3: unknown key "splt". Did you mean "split"'),
        (HEAD.replace("[train.jsonl]", "[{path: a, columns: {questoin: q}}]"), r'no field "questoin"'),
        (HEAD + "  drop: [emtpy]\n", r':6: .*Did you mean "empty"'),
        (HEAD + "  template: '{{ schema }}'\n", r":6: the template leaves out the question"),
        (HEAD + "split: {test: 1.5}\n", r":6: `split.test` can't be 1.5"),
        (HEAD + "split: {test: 0.5, validation: 0.5}\n", "nothing for train"),
        (HEAD + "split: 3\n", r":6: `split` must hold keys and values"),
        (HEAD + "name: other\n", r':6: "name" is given twice'),
        (HEAD + "where: [\n", "not valid YAML"),
        (HEAD.replace("shop", "../up"), r":1: the name becomes a folder"),
        (HEAD.replace("kind: sql", "kind: sqll"), r':2: there is no kind "sqll"'),
        (HEAD.partition("sql:")[0], "`sql.databases` is missing"),
        ("", "not a recipe"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "r.yaml")


def test_yaml_keeps_text_as_text_and_reads_exponents(tmp_path):
    (tmp_path / "r.yaml").write_text(HEAD.replace("shop", "2024-01-01") + "train: {model: no, learning_rate: 1e-4}")
    recipe = load_recipe(tmp_path / "r.yaml").recipe
    assert (recipe.name, recipe.train.model, recipe.train.learning_rate) == ("2024-01-01", "no", 0.0001)


def test_a_mapping_with_only_the_required_keys_builds(shop, monkeypatch):
    shop.write("train.jsonl", sound(range(5)))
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
