"""Read APR, the weights format of the aprender and entrenar projects.

A file has a 64-byte header, JSON metadata, an index of its tensors, and the tensors' data.
"""

import json
import math
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch

from goldline.errors import ModelError
from goldline.training.models.weights import entrenar
from goldline.training.models.weights.content import WeightsFile, translate_gguf_name

MAGIC_NUMBERS = (b"APR\0", b"APR2")
_HEADER_FORMAT = struct.Struct("<4sHHIQIQQI20x")
_UNSUPPORTED_FLAGS = {0x1: "compressed", 0x2: "compressed", 0x4: "encrypted", 0x10: "sharded"}
_DTYPES = {0: torch.float32, 1: torch.float16, 30: torch.bfloat16, 2: torch.bfloat16}
"""The dtype for each code. aprender writes BF16 as 30. realizar's reader has also used 2 for it."""
_CHECKSUM_BYTES = slice(40, 44)
_DELTA_FORMAT = "entrenar-delta-checkpoint"
_FIELD_ALIASES = {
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
    "tie_word_embeddings": ("tied_embeddings",),
    "attention_bias": (),
    "rope_scaling": (),
    "sliding_window": (),
    "hidden_act": (),
}
"""The configuration fields that are read from the metadata, and the other names that each may have there."""


class _Header(NamedTuple):
    magic: bytes
    version: int
    flags: int
    tensor_count: int
    metadata_offset: int
    metadata_size: int
    index_offset: int
    data_offset: int
    checksum: int


@dataclass(frozen=True)
class _IndexEntry:
    name: str
    dtype_code: int
    shape: tuple[int, ...]
    offset: int
    """Where the tensor's bytes start, counted from the header's `data_offset`."""
    byte_count: int


@dataclass(frozen=True)
class _BoundedReader:
    """Reads from a file, and raises `ValueError` rather than follow a damaged offset or length past its end."""

    file: IO[bytes]
    size: int

    def seek(self, offset: int) -> None:
        self._check_within_file(offset)
        self.file.seek(offset)

    def read(self, byte_count: int) -> bytes:
        self._check_within_file(self.file.tell() + byte_count)
        return self.file.read(byte_count)

    def _check_within_file(self, offset: int) -> None:
        if offset > self.size:
            raise ValueError(f"it has {self.size:,} bytes, but refers to byte {offset:,}")


def read_apr(path: Path) -> WeightsFile:
    """Read an APR file. One that is compressed, encrypted, sharded or quantized is refused."""
    with path.open("rb") as file:
        try:
            return _parse(_BoundedReader(file, path.stat().st_size), path)
        except ModelError:
            raise
        except (ValueError, TypeError, RecursionError) as error:
            raise ModelError(f"{path}: this APR file is damaged or truncated ({error}). Get a new copy.") from None


def _parse(reader: _BoundedReader, path: Path) -> WeightsFile:
    header_bytes = bytearray(reader.read(_HEADER_FORMAT.size))
    header = _Header(*_HEADER_FORMAT.unpack(header_bytes))
    del header_bytes[_CHECKSUM_BYTES]
    if header.checksum not in (0, zlib.crc32(header_bytes)):
        raise ValueError("its header doesn't match its checksum")
    for flag, description in _UNSUPPORTED_FLAGS.items():
        if header.flags & flag:
            raise ModelError(f"{path}: this APR file is {description}. Save it as one uncompressed, unencrypted file.")

    reader.seek(header.metadata_offset)
    metadata = dict(json.loads(reader.read(header.metadata_size).rstrip(b"\0") or b"{}"))

    reader.seek(header.index_offset)
    index = [_read_index_entry(reader) for _ in range(header.tensor_count)]
    tensors = {
        entry.name: _read_tensor(reader, entry, header.data_offset, path)
        for entry in index
        if not entry.name.startswith("__training__")  # These hold the trainer's state, not the model's weights.
    }
    adapters = {name: tensors.pop(name) for name in list(tensors) if name.startswith(entrenar.ADAPTER_PREFIX)}
    has_gguf_names = any(name == "token_embd.weight" or name.startswith("blk.") for name in tensors)
    if has_gguf_names:
        tensors = {translate_gguf_name(name, path): tensor for name, tensor in tensors.items()}

    tokens = metadata.get("tokenizer.vocabulary") or []
    if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
        raise ValueError("its vocabulary is not a list of strings")
    fields = _read_config_fields(metadata, entrenar.read_model_config(metadata))
    return WeightsFile(
        tensors,
        fields,
        tokens,
        is_delta=metadata.get("format") == _DELTA_FORMAT,
        interleaved_rotary=_has_interleaved_rotary(metadata, fields["model_type"], has_gguf_names),
        is_from_entrenar=str(metadata.get("format")).startswith("entrenar-"),
        adapters=adapters,
    )


def _has_interleaved_rotary(metadata: dict[str, Any], model_type: str | None, has_gguf_names: bool) -> bool:
    """Return whether the query and key weights are in llama.cpp's order, for which `rope_type` is 0.

    aprender's importer, which leaves `tensor_shapes` in the metadata, sets `rope_type` from the architecture's name
    and never reorders the weights. So they are in that order only if it imported a Llama from GGUF.
    """
    if metadata.get("rope_type") not in (0, "0") or model_type in ("qwen2", "qwen3"):
        return False
    is_from_gguf = has_gguf_names or metadata.get("original_format") == "gguf" or "tokenizer.architecture" in metadata
    is_imported = "tensor_shapes" in metadata or metadata.get("original_format") is not None
    return is_from_gguf or not is_imported


def _read_index_entry(reader: _BoundedReader) -> _IndexEntry:
    name_length = int.from_bytes(reader.read(2), "little")
    name = reader.read(name_length).decode()
    dtype_code, dimensions = reader.read(2)
    *shape, offset, byte_count = struct.unpack(f"<{dimensions + 2}Q", reader.read(8 * (dimensions + 2)))
    return _IndexEntry(name, dtype_code, tuple(shape), offset, byte_count)


def _read_tensor(reader: _BoundedReader, entry: _IndexEntry, data_offset: int, path: Path) -> torch.Tensor:
    if entry.dtype_code not in _DTYPES:
        raise ModelError(
            f'{path}: the tensor "{entry.name}" has dtype {entry.dtype_code}. Save it as F32, F16 or BF16.'
        )
    dtype = _DTYPES[entry.dtype_code]
    if not entry.byte_count or entry.byte_count != math.prod(entry.shape) * dtype.itemsize:
        raise ValueError(f'"{entry.name}" has {entry.byte_count:,} bytes for the shape {entry.shape}')
    reader.seek(data_offset + entry.offset)
    return torch.frombuffer(bytearray(reader.read(entry.byte_count)), dtype=dtype).view(entry.shape)


def _read_config_fields(metadata: dict[str, Any], model_config: dict[str, Any]) -> dict[str, Any]:
    """Return the model's configuration fields from the metadata and its `model_config`, under transformers' names."""
    from transformers import CONFIG_MAPPING

    # aprender writes null for each of its own fields that has no value.
    metadata = model_config | {key: value for key, value in metadata.items() if value is not None}
    fields = {}
    for name, aliases in _FIELD_ALIASES.items():
        # transformers' own name comes last, so it wins if the metadata has several.
        for key in (*aliases, name):
            value = metadata.get(key)
            if isinstance(value, str) and name != "hidden_act":
                fields[name] = json.loads(value)  # entrenar writes numbers as strings.
            elif value is not None:
                fields[name] = value
    type_keys = ("hf_model_type", "architecture", "model_type")
    candidates = [str(metadata.get(key)).lower().removesuffix("forcausallm") for key in type_keys]
    fields["model_type"] = next((candidate for candidate in candidates if candidate in CONFIG_MAPPING), None)
    return fields
