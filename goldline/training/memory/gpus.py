"""The GPUs that `--gpu` can name."""

import re
from dataclasses import dataclass

from goldline.errors import InputError

GIB = 2**30


@dataclass(frozen=True)
class Gpu:
    """A model of GPU."""

    name: str
    memory_bytes: int
    bfloat16: bool = True


_GIB_BY_NAME = {
    "T4": 14.5,
    "V100-16GB": 15.7,
    "V100-32GB": 31.7,
    "L4": 22,
    "A10G": 22,
    "RTX-3090": 23.5,
    "RTX-4090": 23.5,
    "RTX-5090": 31.3,
    "A100-40GB": 39.3,
    "L40S": 44.3,
    "A100-80GB": 79,
    "H100": 79,
    "H200": 139,
    "B200": 178,
}
"""The memory that CUDA can use, which is a little less than the advertised size."""
_WITHOUT_BFLOAT16 = ("T4", "V100")
DEFAULT_GPU = "H100"


def parse_gpu(text: str) -> Gpu:
    """Return the GPU that a name such as `H100`, or a size such as `48GB`, stands for."""
    # A card's "GB" are GiB. A number of four digits is a name, such as 4090.
    size = re.fullmatch(r"([1-9]\d{0,2}(?:\.\d{1,3})?) *(?:g|gb|gib)?", text.strip().lower())
    if size:
        return Gpu(f"{float(size[1]):g} GB GPU", round(float(size[1]) * GIB))
    typed = _simplify(text)
    names = [name for name in _GIB_BY_NAME if typed in (_simplify(name), _simplify(name.partition("-")[0]))]
    if typed and len(names) == 1:
        return Gpu(names[0], round(_GIB_BY_NAME[names[0]] * GIB), not names[0].startswith(_WITHOUT_BFLOAT16))
    if typed and names:
        raise InputError(f'--gpu "{text}" comes in several sizes. Choose {" or ".join(names)}.')
    raise InputError(
        f'--gpu "{text}" is not a card that Goldline knows. Give its memory, such as 48GB, or one of: '
        f"{', '.join(_GIB_BY_NAME)}."
    )


def _simplify(name: str) -> str:
    return re.sub(r"nvidia|geforce|tesla|rtx|[\s_-]", "", name.lower())
