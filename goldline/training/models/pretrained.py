"""A model with weights, from the Hub, a folder or one file. No tensor is ever left random, or left out."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel
from transformers.utils.hub import cached_file

from goldline.errors import HubOutage, ModelError, describe_outage
from goldline.progress import SILENT, Progress
from goldline.schemas.manifest import fingerprint
from goldline.store.model_files import find_weight_files, local_model_path, model_hash
from goldline.training.models import encoders
from goldline.training.models.configs import loading, make_config
from goldline.training.models.weights import apr
from goldline.training.models.weights.content import Content, in_halves
from goldline.training.models.weights.gguf_file import read_gguf

_HEAD, _EMBEDDINGS = "lm_head.weight", "model.embed_tokens.weight"
_CONSTANTS = (".attn.bias", ".attention.bias", ".masked_bias", ".inv_freq", ".position_ids")
"""Masks and tables that older releases of transformers saved with the weights."""


@dataclass(frozen=True)
class Origin:
    """Where weights come from, and how they are taken."""

    name: str
    revision: str | None = None
    base: str | None = None
    overrides: Mapping[str, Any] | None = None
    dtype: torch.dtype = torch.float32
    encoder: bool = False
    """It is to score labels, and not to write."""


@dataclass(frozen=True)
class Loaded:
    model: PreTrainedModel
    commit: str | None
    """As `RunRecord.model_commit`."""
    tokens: Mapping[int, str]
    """Those that the model was trained with, as far as its files say."""


def load(origin: Origin, progress: Progress = SILENT) -> Loaded:
    if (path := local_model_path(origin.name)) is None:
        with loading(origin.name):
            folder = Path(str(cached_file(origin.name, "config.json", revision=origin.revision))).parent
        return _from_folder(replace(origin, revision=folder.name), folder, folder.name, progress)
    if (weights := find_weight_files(path)).is_dir():
        return _from_folder(replace(origin, name=str(weights), revision=None), weights, model_hash(path), progress)
    if origin.encoder:
        raise ModelError(f"{weights}: `decide` takes a Hub id, or a folder as transformers writes them. Name one.")
    content = _read(weights)
    if content.delta:
        return _over_base(content, weights, origin, progress)
    _refuse_base(origin)
    beside = {} if weights.suffix == ".gguf" else _fields_in(weights.parent)
    model = _from_tensors(content, str(weights), content.fields | beside, origin, progress)
    return Loaded(model, model_hash(path), dict(enumerate(content.tokens)) or _tokens_of(str(weights.parent), None))


def _refuse_base(origin: Origin) -> None:
    if origin.base:
        raise ModelError(f'"{origin.name}" is a whole model, and `train.base` is for a delta file. Remove it.')


def _read(path: Path) -> Content:
    with loading(str(path)), path.open("rb") as file:
        magic = file.read(4)
    if magic == b"GGUF":
        return read_gguf(path)
    if magic in apr.MAGICS:
        return apr.read_apr(path)
    with loading(str(path), "It should be a safetensors, GGUF or APR file."):
        return Content(load_file(path))


def _fields_in(folder: Path) -> dict[str, Any]:
    with loading(str(folder / "config.json"), "Mend the file."):
        return dict(json.loads((folder / "config.json").read_bytes())) if (folder / "config.json").is_file() else {}


def _from_folder(origin: Origin, folder: Path, commit: str, progress: Progress) -> Loaded:
    _refuse_base(origin)
    config = make_config(origin.name, _fields_in(folder), origin.overrides or {}, progress)
    model = _filled(origin.name, config, origin, origin.name, revision=origin.revision)
    return Loaded(model, commit, _tokens_of(origin.name, origin.revision))


def _from_tensors(
    content: Content, where: str, fields: dict[str, Any], origin: Origin, progress: Progress
) -> PreTrainedModel:
    tensors = content.tensors
    if _EMBEDDINGS in tensors:
        same = _HEAD in tensors and torch.equal(tensors[_HEAD], tensors[_EMBEDDINGS])
        tied = fields.get("tie_word_embeddings", _HEAD not in tensors) and (same or _HEAD not in tensors)
        fields = {"num_key_value_heads": fields.get("num_attention_heads")} | fields | {"tie_word_embeddings": tied}
    config = make_config(where, fields, origin.overrides or {}, progress)
    with loading(where, "Check its fields."), torch.device("meta"):
        shapes = {name: one.shape for name, one in AutoModelForCausalLM.from_config(config).state_dict().items()}
    return _filled(where, config, origin, None, state_dict=_arranged(content, shapes, config))


def _arranged(content: Content, shapes: Mapping[str, torch.Size], config: PreTrainedConfig) -> dict[str, torch.Tensor]:
    """Tensors that were saved flat get their shapes."""
    tensors = dict(content.tensors)
    for name, shape in shapes.items():
        if name in tensors and tensors[name].shape in (shape, (shape.numel(),)):
            tensors[name] = tensors[name].view(shape)
            if content.interleaved:
                size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
                tensors[name] = in_halves(name, tensors[name], size)
    return tensors


def _filled(where: str, config: PreTrainedConfig, origin: Origin, name: str | None, **given: Any) -> PreTrainedModel:
    with loading(where):
        if not origin.encoder and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
            raise ModelError(f'The model "{where}" is a {config.model_type}, which writes no text. Choose another.')
        shape: Any = AutoModelForCausalLM if name else MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        shape = encoders.with_head(where, config) if origin.encoder else shape
        loaded: tuple[PreTrainedModel, dict[str, Any]] = shape.from_pretrained(
            name, config=config, dtype=origin.dtype, output_loading_info=True, ignore_mismatched_sizes=True, **given
        )
    model, report = loaded
    for key in ("missing_keys", "unexpected_keys", "mismatched_keys") if origin.encoder else ():
        names = ((one, one if isinstance(one, str) else one[0]) for one in report[key])
        report[key] = [one for one, tensor in names if not encoders.is_of_head(tensor, model)]
    # transformers would go on with random values in their place.
    for tensor, found, wanted in sorted(report["mismatched_keys"]):
        raise _misfit(where, tensor, found, wanted)
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f'The model "{where}" lacks {len(missing)} of its tensors, such as {missing[0]}. '
            f"Choose a model that {'reads' if origin.encoder else 'writes'} text, or save this one again."
        )
    for tensor in sorted(one for one in report["unexpected_keys"] if not one.endswith(_CONSTANTS)):
        raise _misfit(where, tensor, None, None)
    return model


def _misfit(where: str, tensor: str, found: Sequence[int] | None, wanted: Sequence[int] | None) -> ModelError:
    fault = f"is {list(found)}, where it should be {list(wanted)}" if found and wanted else "has no place in it"
    return ModelError(f'The model "{where}" doesn\'t fit its configuration: {tensor} {fault}. Check its fields.')


def _over_base(delta: Content, path: Path, origin: Origin, progress: Progress) -> Loaded:
    if not origin.base:
        raise ModelError(
            f"{path}: this is a delta, with only the tensors that changed. Name its model as `train.base`."
        )
    base = load(replace(origin, name=origin.base, base=None), progress)
    model, state = base.model, base.model.state_dict()
    tensors = _arranged(delta, {name: one.shape for name, one in state.items()}, model.config)
    for name, tensor in tensors.items():
        if name not in state or state[name].shape != tensor.shape:
            raise _misfit(str(path), name, tensor.shape, state[name].shape if name in state else None)
    head: Any = model.get_output_embeddings()
    if _HEAD in tensors and not torch.equal(tensors[_HEAD], tensors.get(_EMBEDDINGS, tensors[_HEAD] + 1)):
        head.weight, model.config.tie_word_embeddings = torch.nn.Parameter(head.weight.detach().clone()), False
    model.load_state_dict(tensors, strict=False)
    return replace(base, commit=fingerprint([model_hash(path), base.commit]))


def _tokens_of(name: str, revision: str | None) -> dict[int, str]:
    try:
        path = cached_file(name, "tokenizer.json", revision=revision)
    except OSError as error:
        if outage := describe_outage(error):
            raise HubOutage(f"{name}: the Hub can't be reached: {outage}. Try again later.") from error
        return {}
    if path is None:
        return {}
    with loading(name, "Mend its tokenizer.json."):
        return {number: token for token, number in Tokenizer.from_file(path).get_vocab().items()}
