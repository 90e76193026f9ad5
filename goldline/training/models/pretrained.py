"""Load a pretrained model from the Hugging Face Hub, a folder or a single weights file.

Loading is strict. Where transformers would fill a missing or misshapen tensor with random values, or ignore an
extra one, this raises an error that names the tensor.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel
from transformers.utils.hub import cached_file

from goldline.errors import ModelError
from goldline.progress import SILENT, Progress
from goldline.schemas.manifest import fingerprint
from goldline.store.model_files import find_weight_files, local_model_path, model_hash
from goldline.training.models import encoders, experts, multimodal
from goldline.training.models.configs import make_config, read_config_json
from goldline.training.models.errors import explain_load_errors, raise_if_hub_outage
from goldline.training.models.weights import apr, entrenar
from goldline.training.models.weights.content import WeightsFile, deinterleave_rotary
from goldline.training.models.weights.gguf_file import read_gguf

_HEAD = "lm_head.weight"
_EMBEDDINGS = "model.embed_tokens.weight"
_LEGACY_BUFFERS = (".attn.bias", ".attention.bias", ".masked_bias", ".inv_freq", ".position_ids")
"""Name endings of constant masks and tables that older releases of transformers saved with the weights."""


@dataclass(frozen=True)
class ModelSource:
    """Where a pretrained model's weights are, and how to load them."""

    name: str
    """A Hub id, or the path of a folder or a weights file."""
    revision: str | None = None
    base: str | None = None
    """The full model to apply the weights to, if they are a delta file."""
    overrides: Mapping[str, Any] | None = None
    """Configuration fields to replace or add."""
    dtype: torch.dtype = torch.float32
    is_encoder: bool = False
    """Load it as an encoder that scores labels, rather than as a causal language model."""


@dataclass(frozen=True)
class LoadedModel:
    """A model, with what is known about where it came from."""

    model: PreTrainedModel
    commit: str | None
    """The model's Hub commit, or the hash of its files. It is None for a model from scratch."""
    vocabulary: Mapping[int, str]
    """The tokens that the model was trained with, by id. It is empty if the model's files don't say."""


def load_pretrained(source: ModelSource, progress: Progress = SILENT) -> LoadedModel:
    """Load the model. A name that isn't a local path is taken as a Hub id."""
    path = local_model_path(source.name)
    if path is None:
        snapshot = download_config(source.name, source.revision)
        commit = snapshot.name  # The Hub's cache names each snapshot's folder after its commit.
        return _load_folder(replace(source, revision=commit), snapshot, commit, progress)

    weights_path = find_weight_files(path)
    if entrenar.wrote_safetensors(weights_path / "model.safetensors"):
        weights_path /= "model.safetensors"  # transformers would refuse the shapes that entrenar gives its tensors.
    if weights_path.is_dir():
        folder_source = replace(source, name=str(weights_path), revision=None)
        return _load_folder(folder_source, weights_path, model_hash(path), progress)

    if source.is_encoder:
        raise ModelError(
            f"{weights_path}: `decide` can't start from a single weights file. "
            "Give a Hub id, or a folder that transformers saved."
        )
    weights = _read_weights_file(weights_path)
    if weights.is_delta:
        return _apply_delta(weights, weights_path, source, progress)
    model = _load_single_file(weights, weights_path, source, progress)
    vocabulary = dict(enumerate(weights.tokens)) or _read_vocabulary(str(weights_path.parent), None)
    return LoadedModel(model, model_hash(path), vocabulary)


def download_config(model_name: str, revision: str | None) -> Path:
    """Download a Hub model's config.json, and return its folder in the Hub's cache."""
    with explain_load_errors(model_name):
        return Path(str(cached_file(model_name, "config.json", revision=revision))).parent


def _load_folder(source: ModelSource, folder: Path, commit: str, progress: Progress) -> LoadedModel:
    """Load a model in transformers' own layout. `folder` is the local folder that has its config.json."""
    _check_no_base(source)
    config = make_config(source.name, read_config_json(folder), source.overrides or {}, progress)
    model = _load_strictly(source.name, config, source)
    if multimodal.find_other_modalities(model):
        multimodal.keep_processor_files(model, source.name, source.revision)
    elif multimodal.is_multimodal(config):
        progress.warn(f"transformers loads only the language model of {source.name}, so the result takes only text.")
    return LoadedModel(model, commit, _read_vocabulary(source.name, source.revision))


def _read_weights_file(path: Path) -> WeightsFile:
    """Read a GGUF, APR or safetensors file, telling them apart by their first bytes."""
    with explain_load_errors(str(path)), path.open("rb") as file:
        magic = file.read(4)
    if magic == b"GGUF":
        return read_gguf(path)
    if magic in apr.MAGIC_NUMBERS:
        return apr.read_apr(path)
    with explain_load_errors(str(path), "It should be a safetensors, GGUF or APR file."):
        return WeightsFile(load_file(path), is_from_entrenar=entrenar.wrote_safetensors(path))


def _load_single_file(weights: WeightsFile, path: Path, source: ModelSource, progress: Progress) -> PreTrainedModel:
    """Build a model from one file's tensors. Except for GGUF, a config.json beside it overrides the file's fields."""
    _check_no_base(source)
    fields = dict(weights.config_fields)
    if path.suffix != ".gguf":
        fields |= read_config_json(path.parent)

    tensors = weights.tensors
    if weights.is_from_entrenar:
        fields = entrenar.correct_fields(fields, tensors)
    if _EMBEDDINGS in tensors:
        fields.setdefault("num_key_value_heads", fields.get("num_attention_heads"))
        fields.setdefault("tie_word_embeddings", _HEAD not in tensors)
        if _HEAD in tensors and not torch.equal(tensors[_HEAD], tensors[_EMBEDDINGS]):
            fields["tie_word_embeddings"] = False

    config = make_config(str(path), fields, source.overrides or {}, progress)
    with explain_load_errors(str(path), "Check its fields."), torch.device("meta"):
        empty_model = AutoModelForCausalLM.from_config(config)
    model = _load_strictly(str(path), config, source, _arrange_tensors(weights, empty_model))
    entrenar.merge_adapters(model, weights.adapters, path)
    return model


def _apply_delta(delta: WeightsFile, path: Path, source: ModelSource, progress: Progress) -> LoadedModel:
    """Load `source.base`, replace those of its tensors that the delta file has, and merge in the file's adapters."""
    if not source.base:
        raise ModelError(
            f"{path}: this is a delta, with only the tensors that changed. Name its model as `train.base`."
        )
    base = load_pretrained(replace(source, name=source.base, base=None), progress)
    model = base.model
    state = model.state_dict()
    tensors = _arrange_tensors(delta, model)
    for name, tensor in tensors.items():
        if name not in state:
            raise _extra_tensor_error(str(path), name)
        if state[name].shape != tensor.shape:
            raise _wrong_shape_error(str(path), name, tensor.shape, state[name].shape)

    head_equals_embeddings = _HEAD in tensors and _EMBEDDINGS in tensors and tensors[_HEAD].equal(tensors[_EMBEDDINGS])
    if _HEAD in tensors and not head_equals_embeddings:
        # The head must be untied, or loading it would overwrite the embeddings too.
        head: Any = model.get_output_embeddings()
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
        model.config.tie_word_embeddings = False
    model.load_state_dict(tensors, strict=False)
    entrenar.merge_adapters(model, delta.adapters, path)
    return replace(base, commit=fingerprint([model_hash(path), base.commit]))


def _arrange_tensors(weights: WeightsFile, model: PreTrainedModel) -> dict[str, torch.Tensor]:
    """Return the file's tensors in the model's shapes, if flat or mislabelled, and in transformers' rotary order.

    A tensor that doesn't fit the model is left as it is, for the caller to report.
    """
    config = model.config
    tensors = dict(weights.tensors)
    for name, expected in model.state_dict().items():
        if name not in tensors:
            continue
        shape = tensors[name].shape
        if shape in (expected.shape, (expected.numel(),)) or entrenar.is_guessed_shape(name, shape, expected.shape):
            tensors[name] = tensors[name].view(expected.shape)
            if weights.interleaved_rotary:
                head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
                tensors[name] = deinterleave_rotary(name, tensors[name], head_size)
    return tensors


def _load_strictly(
    model_name: str, config: PreTrainedConfig, source: ModelSource, state_dict: dict[str, torch.Tensor] | None = None
) -> PreTrainedModel:
    """Load the weights from `state_dict`, or without one from `source`, and check that every tensor fits."""
    with explain_load_errors(model_name):
        if source.is_encoder:
            model_class = encoders.configure_classifier(model_name, config)
        elif type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING and multimodal.is_multimodal(config):
            raise ModelError(
                f'The model "{model_name}" is a {config.model_type}, which transformers doesn\'t load as a causal '
                "language model. Choose a text-only version of it."
            )
        elif type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
            raise ModelError(
                f'The model "{model_name}" is a {config.model_type}, which can\'t generate text. '
                "Choose a causal language model."
            )
        else:
            # The Auto class needs a name or a path, so it can't load from a state dict.
            model_class = AutoModelForCausalLM if state_dict is None else MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]

        weights_option = {"revision": source.revision} if state_dict is None else {"state_dict": state_dict}
        result: tuple[PreTrainedModel, dict[str, Any]] = model_class.from_pretrained(
            source.name if state_dict is None else None,
            config=config,
            dtype=source.dtype,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **weights_option,
        )
    model, loading_info = result
    if multimodal.is_multimodal(config) and not multimodal.is_multimodal(model.config):
        loading_info["unexpected_keys"] = multimodal.without_other_modalities(loading_info["unexpected_keys"])
    _check_loading_info(model_name, model, loading_info, source.is_encoder)
    experts.prepare_experts(model)
    return model


def _check_loading_info(
    model_name: str, model: PreTrainedModel, loading_info: Mapping[str, Any], is_encoder: bool
) -> None:
    """Raise if `from_pretrained` reports a misshapen, missing or extra tensor, other than in an encoder's head."""
    mismatched = {name: (shape, expected_shape) for name, shape, expected_shape in loading_info["mismatched_keys"]}
    missing = set(loading_info["missing_keys"])
    extra = {name for name in loading_info["unexpected_keys"] if not name.endswith(_LEGACY_BUFFERS)}
    if is_encoder:
        mismatched = {name: shapes for name, shapes in mismatched.items() if not encoders.is_head_tensor(name, model)}
        missing = {name for name in missing if not encoders.is_head_tensor(name, model)}
        extra = {name for name in extra if not encoders.is_head_tensor(name, model)}

    if mismatched:
        name = min(mismatched)
        raise _wrong_shape_error(model_name, name, *mismatched[name])
    if missing:
        suitable = "an encoder" if is_encoder else "a causal language model"
        raise ModelError(
            f'The model "{model_name}" lacks {len(missing)} of its tensors, such as {min(missing)}. '
            f"Choose {suitable}, or save this model again."
        )
    if extra:
        raise _extra_tensor_error(model_name, min(extra))


def _wrong_shape_error(model_name: str, tensor_name: str, shape: Sequence[int], expected: Sequence[int]) -> ModelError:
    return ModelError(
        f'The model "{model_name}" doesn\'t fit its configuration: {tensor_name} has the shape {list(shape)}, '
        f"but should have {list(expected)}. Check its fields."
    )


def _extra_tensor_error(model_name: str, tensor_name: str) -> ModelError:
    return ModelError(
        f'The model "{model_name}" doesn\'t fit its configuration: {tensor_name} is not part of that architecture. '
        "Check its fields."
    )


def _check_no_base(source: ModelSource) -> None:
    if source.base:
        raise ModelError(
            f'"{source.name}" is a whole model, and `train.base` is for a delta file. Remove `train.base`.'
        )


def _read_vocabulary(model_name: str, revision: str | None) -> dict[int, str]:
    """Return the tokens in the tokenizer.json of a Hub model or a folder, by id, or none if it has no such file."""
    try:
        path = cached_file(model_name, "tokenizer.json", revision=revision)
    except OSError as error:
        raise_if_hub_outage(model_name, error)
        return {}
    if path is None:
        return {}
    with explain_load_errors(model_name, "Fix its tokenizer.json."):
        return {token_id: token for token, token_id in Tokenizer.from_file(path).get_vocab().items()}
