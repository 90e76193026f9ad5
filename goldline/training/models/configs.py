"""Build a model's configuration strictly.

transformers silently gives a default to any field that is missing. Here a missing size or an unknown field is an
error, and a default that is likely to be wrong is reported.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import AutoConfig, PreTrainedConfig

from goldline.errors import ModelError, suggest
from goldline.progress import Progress
from goldline.training.models.errors import explain_load_errors

REQUIRED_SIZES = ("hidden_size", "num_attention_heads", "num_hidden_layers", "intermediate_size", "vocab_size")
_REPORTED_DEFAULTS = ("rope_theta", "max_position_embeddings", "rms_norm_eps")
"""Fields that a model normally sets. With a wrong value it still loads, so using the default gets a message."""
_WINDOW_FIELDS = (
    "sliding_window",
    "sliding_window_size",
    "window_size",
    "attention_window_size",
    "attention_chunk_size",
)


def read_config_json(folder: Path) -> dict[str, Any]:
    """Return the fields in the folder's config.json, or none if it has no such file."""
    path = folder / "config.json"
    with explain_load_errors(str(path), "Fix the file."):
        return dict(json.loads(path.read_bytes(), object_hook=_decode_float)) if path.is_file() else {}


def _decode_float(fields: dict[str, Any]) -> object:
    """Decode `{"__float__": "Infinity"}`, which is how transformers writes a float that JSON doesn't have."""
    return float(fields["__float__"]) if fields.keys() == {"__float__"} else fields


def make_config(
    model_name: str, model_fields: Mapping[str, Any], overrides: Mapping[str, Any], progress: Progress
) -> PreTrainedConfig:
    """Build a configuration from the model's own fields and the recipe's overrides. `model_name` is for messages."""
    model_type = overrides.get("model_type") or model_fields.get("model_type")
    if not model_type:
        raise ModelError(
            f"{model_name}: nothing says what its `model_type` is. Put its config.json beside it, or give the fields "
            "in `train.overrides`, such as {model_type: llama}."
        )
    with explain_load_errors(model_name, "Check its `model_type`."):
        default_config = AutoConfig.for_model(model_type)
    fields = _apply_overrides(model_fields, overrides, default_config)
    fields.pop("model_type", None)

    missing_sizes = _find_missing_sizes(model_name, fields, default_config)
    try:
        with explain_load_errors(model_name, "Check its fields."):
            config: PreTrainedConfig = AutoConfig.for_model(model_type, **fields)
    except ModelError as error:
        if missing_sizes:
            raise _size_error(model_name, missing_sizes[0]) from error
        raise
    for name in missing_sizes:
        # A size that differs from the default was derived from other fields, or given under an older name.
        if getattr(config, name) == getattr(default_config, name):
            raise _size_error(model_name, name)
    _report_defaults(model_name, fields, default_config, progress)
    return config


def shortest_attention_window(config: PreTrainedConfig) -> int | None:
    """Return the fewest tokens that any layer attends over, or None if every layer attends over all of them."""
    text_config = config.get_text_config()
    return min(filter(None, (getattr(text_config, name, None) for name in _WINDOW_FIELDS)), default=None)


def _apply_overrides(
    model_fields: Mapping[str, Any], overrides: Mapping[str, Any], default_config: PreTrainedConfig
) -> dict[str, Any]:
    """Return the fields under the model type's own names, with the overrides applied.

    A multimodal model has its language model's fields in `text_config`, so overrides of those are applied there.
    """
    known_names = _list_field_names(default_config)
    text_default = getattr(default_config, "text_config", None)
    if text_default is not None:
        text_names = _list_field_names(text_default) - known_names.difference(REQUIRED_SIZES, ["rope_theta"])
        text_overrides = {name: value for name, value in overrides.items() if name in text_names}
        overrides = {name: value for name, value in overrides.items() if name not in text_names}
        if isinstance(overrides.get("text_config"), Mapping):
            text_overrides |= overrides["text_config"]
        if text_overrides:
            text_fields = _apply_overrides(model_fields.get("text_config") or {}, text_overrides, text_default)
            overrides["text_config"] = text_fields
    if unknown_names := overrides.keys() - known_names:
        name = min(unknown_names)
        raise ModelError(f'A {default_config.model_type} model has no field "{name}". {suggest(name, known_names)}')

    fields = {_native_name(name, default_config): value for name, value in (*model_fields.items(), *overrides.items())}
    if "rope_theta" in overrides and fields.get("rope_parameters"):
        fields["rope_parameters"] = fields["rope_parameters"] | {"rope_theta": fields.pop("rope_theta")}
    return fields


def _list_field_names(config: PreTrainedConfig) -> set[str]:
    return {*config.to_dict(), *config.attribute_map, *REQUIRED_SIZES, "rope_theta"}


def _native_name(name: str, config: PreTrainedConfig) -> str:
    """Return a model type's own name for a standard field, such as GPT-2's `n_embd` for `hidden_size`."""
    if name == "intermediate_size" and hasattr(config, "n_inner"):
        return "n_inner"
    return config.attribute_map.get(name, name)


def _find_missing_sizes(model_name: str, fields: Mapping[str, Any], default_config: PreTrainedConfig) -> list[str]:
    """Return the names of the sizes that the fields lack, and raise if one is invalid."""
    defaults = default_config.to_dict()
    names = [_native_name(name, default_config) for name in REQUIRED_SIZES]
    names = [name for name in names if defaults.get(name) is not None]
    for name in names:
        size = fields.get(name)
        # Some models, such as Gemma 3n, have a size for each layer.
        sizes = size if isinstance(size, list) and size else [size]
        if size is not None and not all(isinstance(number, int) and number > 0 for number in sizes):
            raise _size_error(model_name, name)
    return [name for name in names if fields.get(name) is None]


def _size_error(model_name: str, name: str) -> ModelError:
    return ModelError(f"{model_name} needs `{name}`, a whole number above 0. Add it to its fields.")


def _report_defaults(
    model_name: str, fields: Mapping[str, Any], default_config: PreTrainedConfig, progress: Progress
) -> None:
    """Warn of each important field that falls back to a default."""
    fields, defaults = _with_top_level_rope_theta(fields), _with_top_level_rope_theta(default_config.to_dict())
    for standard_name in _REPORTED_DEFAULTS:
        name = _native_name(standard_name, default_config)
        if defaults.get(name) is not None and fields.get(name) is None:
            progress.warn(
                f"{model_name} gives no `{name}`, so it is {defaults[name]}. "
                "If that is wrong, set it in `train.overrides`."
            )


def _with_top_level_rope_theta(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields with `rope_theta` at the top level, even if they have it inside `rope_parameters`."""
    rope = fields.get("rope_parameters") or {}
    # Some models have separate rotary settings for each type of layer, one level deeper.
    thetas = [section.get("rope_theta") for section in (rope, *rope.values()) if isinstance(section, Mapping)]
    return {"rope_theta": next(filter(None, thetas), None), **fields}
