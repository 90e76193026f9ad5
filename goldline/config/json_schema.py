"""Generate the recipe's JSON Schema, which editors use to complete and check a recipe. `make schema` writes it."""

import json
from typing import Any

from pydantic import create_model

from goldline.kinds.registry import ALIASES, KINDS
from goldline.schemas.recipe import Recipe
from goldline.versions import PACKAGE_ROOT

SCHEMA_PATH = PACKAGE_ROOT / "recipe.schema.json"
_SECTIONS_WITH_SHORT_FORM = ("Benchmark", "Source", "Schedule")
"""These sections may also be written as one string."""


def recipe_schema() -> str:
    """Return the JSON Schema of a recipe, with a section for each built-in kind."""
    kind_sections: dict[str, Any] = {name: (kind.Settings | None, None) for name, kind in KINDS.items()}
    kind_sections |= {alias: kind_sections[name] for alias, name in ALIASES.items()}
    schema = create_model("Goldline recipe", __base__=Recipe, **kind_sections).model_json_schema()
    for name in _SECTIONS_WITH_SHORT_FORM:
        schema["$defs"][name]["type"] = ["object", "string"]
    schema["properties"]["kind"] |= {"examples": list(kind_sections)}
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1) + "\n"


if __name__ == "__main__":
    SCHEMA_PATH.write_text(recipe_schema())
