"""APR, the format of the aprender and entrenar projects: a header, JSON metadata, an index, and tensors."""

import json
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import torch

from goldline.errors import ModelError
from goldline.training.models.weights.content import Content, from_gguf_name

MAGICS = (b"APR\0", b"APR2")
_HEADER = struct.Struct("<4sHHIQIQQI20x")
_REFUSED_FLAGS = {0x1: "compressed", 0x2: "compressed", 0x4: "encrypted", 0x10: "sharded"}
_TYPES = {0: torch.float32, 1: torch.float16, 2: torch.bfloat16}
_DELTA = "entrenar-delta-checkpoint"
_FIELDS = {
    "hidden_size": ("hidden_dim", "d_model", "n_embd"),
    "num_hidden_layers": ("num_layers", "n_layers", "n_layer"),
    "num_attention_heads": ("num_heads", "n_heads", "n_head"),
    "num_key_value_heads": ("num_kv_heads", "n_kv_heads"),
    "vocab_size": ("n_vocab",),
    "intermediate_size": ("ffn_dim", "intermediate_dim", "n_inner"),
    "max_position_embeddings": ("max_seq_len", "context_length", "n_ctx"),
    "rms_norm_eps": ("layer_norm_eps", "norm_eps"),
    "rope_theta": (),
    "head_dim": (),
    "tie_word_embeddings": (),
    "attention_bias": (),
    "rope_scaling": (),
    "sliding_window": (),
    "hidden_act": (),
}


def read_apr(path: Path) -> Content:
    with path.open("rb") as file:
        try:
            return _read(file, path)
        except ModelError:
            raise
        except (ValueError, TypeError, RecursionError) as error:
            raise ModelError(f"{path}: this APR file is damaged or cut short ({error}). Get it again.") from None


def _read(file: IO[bytes], path: Path) -> Content:
    size = path.stat().st_size

    def take(count: int, at: int | None = None) -> bytes:
        if (start := file.tell() if at is None else at) + count > size:
            raise ValueError(f"it has {size:,} bytes, and a part ends at {start + count:,}")
        file.seek(start)
        return file.read(count)

    def index(count: int) -> Iterator[tuple[str, int, tuple[int, ...], int, int]]:
        for _ in range(count):
            name = take(int.from_bytes(take(2), "little")).decode()
            dtype, rank = take(2)
            *shape, offset, length = struct.unpack(f"<{rank + 2}Q", take(8 * rank + 16))
            yield name, dtype, tuple(shape), offset, length

    _, _, flags, count, metadata_at, metadata_size, index_at, data_at, _ = _HEADER.unpack(take(_HEADER.size, 0))
    for flag, word in _REFUSED_FLAGS.items():
        if flags & flag:
            raise ModelError(f"{path}: this APR file is {word}. Save it plain, as one file.")
    metadata = dict(json.loads(take(metadata_size, metadata_at).rstrip(b"\0") or b"{}"))
    take(0, index_at)
    tensors = {}
    for name, dtype, shape, offset, length in list(index(count)):
        if name.startswith("__training__"):
            continue
        if name.startswith("lora."):
            raise ModelError(f'{path}: it holds adapters, such as "{name}". Merge them into the weights first.')
        if dtype not in _TYPES:
            raise ModelError(f'{path}: the tensor "{name}" has dtype {dtype}. Save it as F32, F16 or BF16.')
        if not length or length != math.prod(shape) * _TYPES[dtype].itemsize:
            raise ValueError(f'"{name}" has {length:,} bytes for the shape {shape}')
        tensors[name] = torch.frombuffer(bytearray(take(length, data_at + offset)), dtype=_TYPES[dtype]).view(shape)
    if any(name == "token_embd.weight" or name.startswith("blk.") for name in tensors):
        tensors = {from_gguf_name(name, path): tensor for name, tensor in tensors.items()}
    tokens = metadata.get("tokenizer.vocabulary") or []
    if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
        raise ValueError("its vocabulary is no list of texts")
    return Content(
        tensors, _fields(metadata), tokens, metadata.get("format") == _DELTA, metadata.get("rope_type") in (0, "0")
    )


def _fields(metadata: dict[str, Any]) -> dict[str, Any]:
    from transformers import CONFIG_MAPPING

    fields = {}
    for name, aliases in _FIELDS.items():
        for value in (metadata[key] for key in (*aliases, name) if metadata.get(key) is not None):
            # entrenar writes its metadata's numbers as strings.
            fields[name] = json.loads(value) if isinstance(value, str) and name != "hidden_act" else value
    named = [str(metadata.get(key)).lower().removesuffix("forcausallm") for key in ("architecture", "model_type")]
    return fields | {"model_type": next((name for name in named if name in CONFIG_MAPPING), None)}
