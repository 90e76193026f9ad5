"""Save a trained model so that transformers loads it with the ids and logits that it had in training."""

import copy
import json
import shutil
import tempfile
from pathlib import Path

from rich import filesize
from tokenizers import Tokenizer
from transformers import AutoTokenizer, GenerationConfig, PreTrainedModel

from goldline.errors import ModelError
from goldline.store.dataset import Dataset
from goldline.store.tokenizer_files import CONFIG_FILE, GENERIC_TOKENIZER_CLASS
from goldline.training.models.errors import summarize_error
from goldline.training.models.multimodal import save_processor_files

_TOKENIZER_MODULE = "tokenization_generic"
_TOKENIZER_SOURCE = f'''"""A tokenizer that uses tokenizer.json as it is."""

from transformers import {GENERIC_TOKENIZER_CLASS}


class GenericTokenizer({GENERIC_TOKENIZER_CLASS}):
    pass
'''
_PROBE_TEXT = (
    " It's I'LL age  >  20\r\n\n\tx_1=(12345.6);camelCase Cafe\u0301 \ufb01 \u0939\u093f \u4e2d\u6587 \U0001f980  "
)
"""Text with the things that normalizers and pre-tokenizers treat differently."""


def save_model(model: PreTrainedModel, dataset: Dataset, folder: Path) -> None:
    """Save the model for `from_pretrained`, with the dataset's tokenizer and stop tokens."""
    if not model.can_generate():
        model.save_pretrained(folder)
    else:
        # transformers loads settings that it refuses to save, such as a `temperature` without `do_sample`.
        generation_config, model.generation_config = model.generation_config, GenerationConfig()
        try:
            model.save_pretrained(folder)
        finally:
            model.generation_config = generation_config
        _save_generation_config(model, dataset, folder)
    _save_tokenizer(dataset, folder)
    save_processor_files(model, folder)


def check_can_save(model: PreTrainedModel, dataset: Dataset, folder: Path) -> None:
    """Raise now if the final model could not be saved in `folder`.

    This saves everything but the weights, and checks that the disk has room for those.
    """
    needed_bytes = 4 * sum(parameter.numel() for parameter in model.parameters())
    free_bytes = shutil.disk_usage(folder).free
    if free_bytes < needed_bytes:
        raise ModelError(
            f"{folder}: the final model will take {filesize.decimal(needed_bytes)}, but the disk has "
            f"{filesize.decimal(free_bytes)} free. Make room, or use a store on another disk."
        )
    with tempfile.TemporaryDirectory(prefix=".rehearsal", suffix=".draft", dir=folder) as draft:
        try:
            model.config.save_pretrained(draft)
            if model.can_generate():
                _save_generation_config(model, dataset, Path(draft))
            _save_tokenizer(dataset, Path(draft))
        except (ModelError, OSError):
            raise
        except Exception as error:  # transformers' validators raise classes that have no common base.
            raise ModelError(
                f"transformers could not save this model after training: {summarize_error(error)}\n"
                "Fix the model's files, or set the field in `train.overrides`."
            ) from error


def _save_generation_config(model: PreTrainedModel, dataset: Dataset, folder: Path) -> None:
    """Save the model's own generation settings, with the dataset's stop ids before any of its own."""
    config = copy.deepcopy(model.generation_config)
    own_ids = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
    # An id that isn't an added token is a default of the model's type, and would stop at an ordinary word.
    added_ids = dataset.tokenizer().get_added_tokens_decoder()
    stop_ids = [*dataset.manifest.tokenizer.stop_ids, *(token_id for token_id in own_ids if token_id in added_ids)]
    config.eos_token_id = list(dict.fromkeys(stop_ids))
    config.pad_token_id = dataset.manifest.tokenizer.pad_id
    config._from_model_config = False
    config.to_json_file(folder / "generation_config.json", use_diff=True)
    GenerationConfig.from_pretrained(folder)


def _save_tokenizer(dataset: Dataset, folder: Path) -> None:
    """Save the dataset's tokenizer beside a model's configuration, and check that `AutoTokenizer` gives its ids."""
    dataset.save_tokenizer(folder)
    tokenizer = dataset.tokenizer()
    if _loads_unchanged(tokenizer, folder):
        return
    # For some model types, such as qwen2, transformers uses their usual class unless the tokenizer has an `auto_map`.
    # The code that it names is run only under `trust_remote_code`. Otherwise `tokenizer_class` is followed.
    config = json.loads((folder / CONFIG_FILE).read_bytes())
    config["auto_map"] = {"AutoTokenizer": [None, f"{_TOKENIZER_MODULE}.GenericTokenizer"]}
    (folder / CONFIG_FILE).write_text(json.dumps(config, indent=1, sort_keys=True) + "\n")
    (folder / f"{_TOKENIZER_MODULE}.py").write_text(_TOKENIZER_SOURCE)
    if not _loads_unchanged(tokenizer, folder):
        raise ModelError(
            "transformers would load the trained model's tokenizer with other ids than the dataset has. Save the "
            "tokenizer with `AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)`, set `tokenizer.name` to "
            "that folder, and build again."
        )


def _loads_unchanged(tokenizer: Tokenizer, folder: Path) -> bool:
    """Return whether `AutoTokenizer` splits a probe text, and a sample of the vocabulary, as `tokenizer` does."""
    try:
        loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception:  # A class for another type of tokenizer fails in `tokenizers`, which raises no specific class.
        return False
    size = tokenizer.get_vocab_size()
    special_ids = set(loaded.all_special_ids)
    sample_ids = [token_id for token_id in range(0, size, max(size // 2000, 1)) if token_id not in special_ids]
    for text in (_PROBE_TEXT, tokenizer.decode(sample_ids)):
        try:
            expected = tokenizer.encode(text)
        except Exception:  # A vocabulary without an unknown token can't encode every text.
            continue
        actual = loaded.backend_tokenizer.encode(text)
        # The word ids show a different pre-tokenizer even where this vocabulary has no merge that it would affect.
        if (expected.ids, expected.word_ids) != (actual.ids, actual.word_ids):
            return False
    return True
