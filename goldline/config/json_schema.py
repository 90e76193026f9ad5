"""The recipe's JSON Schema, with which an editor completes and checks one. `make schema` writes it."""

import json
from typing import Any

from pydantic import create_model

from goldline.kinds.registry import KINDS
from goldline.schemas.recipe import Recipe
from goldline.versions import PACKAGE_ROOT

SCHEMA_PATH = PACKAGE_ROOT / "recipe.schema.json"
_SHORT_FORMS = ("Benchmark", "Source", "Schedule")
"""A string stands for one of these."""


def recipe_schema() -> str:
    sections: dict[str, Any] = {name: (kind.Settings | None, None) for name, kind in KINDS.items()}
    schema = create_model("Goldline recipe", __base__=Recipe, **sections).model_json_schema()
    for name in filter(_SHORT_FORMS.__contains__, schema["$defs"]):
        schema["$defs"][name]["type"] = ["object", "string"]
    schema["properties"]["kind"] |= {"examples": list(KINDS)}
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1) + "\n"


if __name__ == "__main__":
    SCHEMA_PATH.write_text(recipe_schema())
