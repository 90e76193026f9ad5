"""The examples that come with Goldline, one of each kind."""

import shutil
from pathlib import Path

from goldline.errors import InputError, suggest
from goldline.versions import PACKAGE_ROOT

EXAMPLES = {"library": "sql", "almanac": "text", "rooms": "traces", "support": "decisions"}


def copy_example(name: str, folder: Path | None) -> Path:
    """Returns its recipe. A kind's name stands for its example."""
    name = next((example for example, kind in EXAMPLES.items() if kind == name), name)
    if name not in EXAMPLES:
        raise InputError(f'There is no example "{name}". {suggest(name, EXAMPLES)}')
    target = folder or Path(name)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target}: something is there already. Name a new folder, as in --example {name} FOLDER.")
    source, unwanted = PACKAGE_ROOT / "examples" / name, shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(source, target, ignore=unwanted, copy_function=shutil.copyfile, dirs_exist_ok=True)
    return target / "recipe.yaml"
