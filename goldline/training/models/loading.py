"""Load the model that a run starts from, pretrained or from scratch, and reload the one that it ends with."""

from dataclasses import replace
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from goldline.errors import ModelError
from goldline.progress import SILENT, Progress
from goldline.schemas.manifest import TokenizerSummary
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.model_files import local_model_path
from goldline.store.runs import Run
from goldline.training.devices import exclusive_use_of_torch
from goldline.training.models import encoders, experts, lora
from goldline.training.models.configs import make_config
from goldline.training.models.errors import explain_load_errors
from goldline.training.models.multimodal import freeze_other_modalities
from goldline.training.models.pretrained import LoadedModel, ModelSource, load_pretrained
from goldline.training.objectives.hints import make_hint_generator


def load_starting_model(
    settings: TrainSettings,
    dataset: Dataset,
    commit: str | None = None,
    progress: Progress = SILENT,
    dtype: torch.dtype = torch.float32,
    parent: Run | None = None,
) -> LoadedModel:
    """Return the model as it is before the run's first step, with the same weights each time.

    For a run that has begun, pass its `model_commit` as `commit`. A Hub model is then loaded at that commit, and a
    local model whose files have changed is refused. `parent` is the run that it continues from, if any.
    """
    silence_transformers()
    settings = settings.resolve_for_dataset(dataset.manifest.kind, dataset.manifest.layout)
    context = settings.context_for(dataset.manifest)
    if parent is None and settings.sft_first:
        parent = Run.of(dataset, settings.first_stage())
    if parent:
        if not parent.finished:
            raise ModelError(f"{parent}: the run to start from is not on this machine. Copy it here.")
        settings = replace(settings, model=str(parent.verify_model()), revision=None, base=None, overrides=None)

    # This fixes the random weights of a model from scratch, and those of a pretrained encoder's new head.
    torch.manual_seed(settings.seed)
    if settings.from_scratch:
        model = build_from_scratch(settings, dataset.manifest.tokenizer, context)
        for weight in model.parameters():  # They are drawn in float32, and buffers such as RoPE's stay so.
            weight.data = weight.data.to(dtype)
        check_context(model, context)
        _prepare_for_training(model, settings, progress)
        return LoadedModel(model, commit=None, vocabulary={})

    source = _model_source(settings, dtype)
    if commit and not local_model_path(source.name):
        source = replace(source, revision=commit)
    if settings.revision and local_model_path(source.name):
        progress.warn(f"`train.revision` is for a Hub model, so it has no effect on {source.name}.")
    loaded = load_pretrained(source, progress)
    if commit not in (None, loaded.commit):
        raise ModelError(f"{source.name}: the model has changed since the run began from it. Put the old one back.")
    if parent and (max_length := max_sequence_length(loaded.model)) and max_length < context:
        raise ModelError(
            f"This run continues from {parent.name}, whose model takes {max_length:,} tokens, but the context is "
            f"{context:,}. Lower `train.context`, or remove `train.continue_from` to start over."
        )
    check_context(loaded.model, context)
    if source.is_encoder:
        encoders.add_marker_embeddings(loaded.model, dataset, set(loaded.vocabulary))
        loaded.model.config.label_similarity = settings.label_similarity
    _check_vocabulary(source.name, loaded, dataset)
    if not loaded.vocabulary:
        progress.warn(f"{source.name} comes with no tokenizer, so it can't be checked against the dataset's tokenizer.")
    _prepare_for_training(loaded.model, settings, progress)
    return loaded


def check_model(settings: TrainSettings, context: int, progress: Progress = SILENT) -> None:
    """Check the model and its adapters, so that a mistake in them is found before a long build."""
    with exclusive_use_of_torch(progress):
        silence_transformers()
        if settings.lora:
            lora.check_installed(settings.lora)
        if settings.sdpo:
            make_hint_generator(settings.sdpo)
        if settings.from_scratch:
            with torch.device("meta"):
                model = build_from_scratch(settings, None, context)
        else:
            model = load_pretrained(_model_source(settings, torch.bfloat16)).model
        check_context(model, context)
        if settings.lora:
            lora.check_targets(model, settings.lora, may_resume=True)


def load_final_model(run: Run, dtype: torch.dtype = torch.float32) -> PreTrainedModel:
    """Load a finished run's final model, after checking its files against their checksums."""
    silence_transformers()
    source = ModelSource(str(run.verify_model()), dtype=dtype, is_encoder=run.record.settings.uses_encoder)
    return load_pretrained(source).model


def load_model_and_tokenizer(name: str, revision: str | None, dtype: object) -> tuple[Any, Any]:
    """Load a causal language model and its tokenizer as transformers does, but with Goldline's error messages."""
    revision_option = {} if revision is None else {"revision": revision}
    dtype_option = {} if dtype is None else {"dtype": dtype}
    with exclusive_use_of_torch(), explain_load_errors(name):
        tokenizer = AutoTokenizer.from_pretrained(name, **revision_option)
        return AutoModelForCausalLM.from_pretrained(name, **revision_option, **dtype_option), tokenizer


def max_sequence_length(model: PreTrainedModel) -> int | None:
    """Return the maximum number of tokens that the model takes, or None if its configuration sets no limit."""
    position_count: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    position_embeddings = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding_index: int | None = getattr(position_embeddings, "padding_idx", None)
    if position_count and padding_index is not None:
        # RoBERTa numbers its positions from just after the padding index.
        return position_count - (padding_index + 1)
    return position_count


def _model_source(settings: TrainSettings, dtype: torch.dtype) -> ModelSource:
    return ModelSource(
        str(settings.model), settings.revision, settings.base, settings.overrides, dtype, settings.uses_encoder
    )


def _prepare_for_training(model: PreTrainedModel, settings: TrainSettings, progress: Progress) -> None:
    """Freeze what text can't train, and say where the settings do less for this model than one would expect."""
    freeze_other_modalities(model)
    if settings.lora and settings.lora.nf4:
        lora.warn_if_little_is_quantized(model, progress)
    is_next_token = settings.objective in ("pretrain", "sft")
    if is_next_token and experts.can_have_router_loss(model) and not experts.has_router_loss(model):
        progress.log(
            "The router's load-balancing loss is off in this model's configuration. To add it to the loss, set "
            "`train.overrides.output_router_logits` to true."
        )


def build_from_scratch(settings: TrainSettings, tokenizer: TokenizerSummary | None, context: int) -> PreTrainedModel:
    """Build a model with random weights. Without a tokenizer, the model serves only to check the architecture."""
    defaults: dict[str, Any] = {
        "model_type": "llama",
        "max_position_embeddings": context,
        "tie_word_embeddings": True,
        "vocab_size": tokenizer.vocab_size if tokenizer else 256,
        "bos_token_id": None,
        # A pad token's embedding would be frozen, and the same id may also be the stop token.
        "pad_token_id": None,
        "eos_token_id": tokenizer.stop_ids[0] if tokenizer else None,
    }
    if settings.uses_encoder:
        pad_id = tokenizer.pad_id if tokenizer else 0
        defaults |= {"model_type": "bert", "pad_token_id": pad_id, "cls_token_id": None, "sep_token_id": None}
    config = make_config("`train.model`", defaults, settings.architecture, SILENT)
    if tokenizer and config.get_text_config().vocab_size < tokenizer.vocab_size:
        raise ModelError(f"`vocab_size` is below the tokenizer's {tokenizer.vocab_size:,}. Remove it.")

    with explain_load_errors(f"{config.model_type}, from scratch", "Check the fields of `train.model`."):
        model_class: Any = AutoModelForCausalLM
        if settings.uses_encoder:
            model_class = encoders.configure_classifier("train.model", config)
            config.update({"label_similarity": settings.label_similarity})
        model: PreTrainedModel = model_class.from_config(config)
        # Routing depends on values, which the meta device doesn't have.
        if tokenizer is None and not experts.has_experts(model):
            model(torch.zeros((1, 1), dtype=torch.long))  # Sizes that don't fit each other fail only in a forward pass.
    experts.prepare_experts(model)
    return model


def check_context(model: PreTrainedModel, context: int) -> None:
    """Raise if the model takes fewer tokens than `context`."""
    max_length = max_sequence_length(model)
    if max_length and max_length < context:
        raise ModelError(
            f"The model takes {max_length:,} tokens, but the context is {context:,}. Lower `train.context`."
        )


def _check_vocabulary(model_name: str, loaded: LoadedModel, dataset: Dataset) -> None:
    """Check that each token id means the same to the model as in the dataset, and that the model has enough ids."""
    tokenizer = dataset.tokenizer()
    advice = "Remove `tokenizer` from the recipe, so that the model's own is used, and build again."
    for token_id, model_token in loaded.vocabulary.items():
        dataset_token = tokenizer.id_to_token(token_id)
        if dataset_token not in (None, model_token):
            raise ModelError(
                f'{dataset.address} was tokenized for another model than "{model_name}": '
                f"id {token_id:,} is {dataset_token!r} in the dataset, but {model_token!r} in the model. {advice}"
            )
    model_size = len(loaded.model.get_input_embeddings().state_dict()["weight"])
    dataset_size = dataset.manifest.tokenizer.vocab_size
    if model_size < dataset_size:
        raise ModelError(
            f'"{model_name}" has a `vocab_size` of {model_size:,}, but {dataset.address} needs {dataset_size:,}. '
            f"{advice}"
        )


def silence_transformers() -> None:
    """Turn off transformers' warnings and progress bars, for the whole process."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
