"""Build a model's configuration strictly.

transformers silently gives a default to any field that is missing. Here a missing size or an unknown field is an
error, and a default that is likely to be wrong is reported.
"""

from collections.abc import Mapping
from typing import Any

from transformers import AutoConfig, PreTrainedConfig

from goldline.errors import ModelError, suggest
from goldline.progress import Progress
from goldline.training.models.errors import explain_load_errors

REQUIRED_SIZES = ("hidden_size", "num_attention_heads", "num_hidden_layers", "intermediate_size", "vocab_size")
_REPORTED_DEFAULTS = ("rope_theta", "max_position_embeddings", "rms_norm_eps")
"""Fields that a model normally sets. With a wrong value it still loads, so using the default gets a message."""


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
    defaults = _with_top_level_rope_theta(default_config.to_dict())

    known_names = {*defaults, *default_config.attribute_map, *REQUIRED_SIZES}
    if unknown_names := overrides.keys() - known_names:
        name = min(unknown_names)
        raise ModelError(f'A {model_type} model has no field "{name}". {suggest(name, known_names)}')

    # Some model types have their own names for the standard fields, such as GPT-2's `n_embd` for `hidden_size`.
    native_names = dict(default_config.attribute_map)
    if "n_inner" in defaults:
        native_names.setdefault("intermediate_size", "n_inner")
    fields = {
        native_names.get(name, name): value
        for name, value in (*model_fields.items(), *overrides.items())
        if name != "model_type"
    }
    if "rope_theta" in overrides and fields.get("rope_parameters"):
        fields["rope_parameters"] = fields["rope_parameters"] | {"rope_theta": fields.pop("rope_theta")}

    _check_missing_fields(model_name, _with_top_level_rope_theta(fields), defaults, native_names, progress)
    with explain_load_errors(model_name, "Check its fields."):
        config: PreTrainedConfig = AutoConfig.for_model(model_type, **fields)
    return config


def _check_missing_fields(
    model_name: str,
    fields: Mapping[str, Any],
    defaults: Mapping[str, Any],
    native_names: Mapping[str, str],
    progress: Progress,
) -> None:
    """Raise if a size is missing or invalid, and report each other important field that falls back to a default."""
    for standard_name in REQUIRED_SIZES:
        name = native_names.get(standard_name, standard_name)
        size = fields.get(name)
        if defaults.get(name) is not None and (not isinstance(size, int) or size < 1):
            raise ModelError(f"{model_name} needs `{name}`, a whole number above 0. Add it to its fields.")
    for standard_name in _REPORTED_DEFAULTS:
        name = native_names.get(standard_name, standard_name)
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
