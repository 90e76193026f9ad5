"""A model's configuration. transformers would fill in any field that is missing; here the sizes must be given."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from transformers import AutoConfig, PreTrainedConfig

from goldline.errors import HubOutage, ModelError, describe_outage, suggest
from goldline.progress import Progress

SIZES = ("hidden_size", "num_attention_heads", "num_hidden_layers", "intermediate_size", "vocab_size")
_USUALLY_GIVEN = ("rope_theta", "max_position_embeddings", "rms_norm_eps")


def make_config(where: str, own: Mapping[str, Any], changes: Mapping[str, Any], progress: Progress) -> PreTrainedConfig:
    """From the model's own fields, and the recipe's in their place."""
    model_type = changes.get("model_type") or own.get("model_type")
    if not model_type:
        raise ModelError(
            f"{where}: nothing says what its `model_type` is. Put its config.json beside it, or give the fields "
            "in `train.overrides`, such as {model_type: llama}."
        )
    with loading(where, "Check its `model_type`."):
        usual = AutoConfig.for_model(model_type)
    defaults = _flattened(usual.to_dict())
    known = {*defaults, *usual.attribute_map, *SIZES}
    for name in sorted(changes.keys() - known):
        raise ModelError(f'A {model_type} model has no field "{name}". {suggest(name, known)}')

    def spelled(name: str) -> str:
        inner = "n_inner" if name == "intermediate_size" and "n_inner" in defaults else name
        return str(usual.attribute_map.get(name, inner))

    fields = {spelled(name): value for name, value in (*own.items(), *changes.items()) if name != "model_type"}
    if "rope_theta" in changes and fields.get("rope_parameters"):
        fields["rope_parameters"] = fields["rope_parameters"] | {"rope_theta": fields.pop("rope_theta")}
    given = _flattened(fields)
    for name in (name for name in map(spelled, SIZES) if defaults.get(name) is not None):
        if not isinstance(given.get(name), int) or given[name] < 1:
            raise ModelError(f"{where} needs `{name}`, a whole number above 0. Add it to its fields.")
    for name in map(spelled, _USUALLY_GIVEN):
        if defaults.get(name) is not None and given.get(name) is None:
            progress.log(f"{where} gives no `{name}`, so it is {defaults[name]}. Set it in `train.overrides` if not.")
    with loading(where, "Check its fields."):
        config: PreTrainedConfig = AutoConfig.for_model(model_type, **fields)
    return config


def _flattened(fields: Mapping[str, Any]) -> dict[str, Any]:
    rope = fields.get("rope_parameters") or {}
    # Some models have rotary settings for each type of layer.
    nested = [one.get("rope_theta") for one in (rope, *rope.values()) if isinstance(one, Mapping)]
    return {"rope_theta": next(filter(None, nested), None), **fields}


@contextmanager
def loading(
    name: str, advice: str = "Check the name or the folder, and set HF_TOKEN if it is private."
) -> Iterator[None]:
    try:
        yield
    except (ModelError, HubOutage):
        raise
    except Exception as error:  # transformers passes on whatever the Hub, safetensors or a model's code raises.
        if outage := describe_outage(error):
            raise HubOutage(f"{name}: the Hub can't be reached: {outage}. Try again later.") from error
        cause = " ".join(str(error).split())[:300]
        raise ModelError(f'The model "{name}" can\'t be loaded: {cause}\n{advice}') from error
