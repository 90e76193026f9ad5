"""Copy one of the examples that are installed with Goldline. There is one for each sort of data."""

import shutil
from pathlib import Path

from goldline.errors import InputError, suggest
from goldline.versions import PACKAGE_ROOT

EXAMPLE_BY_KIND = {
    "chat": "ferry",
    "sql": "library",
    "text": "almanac",
    "traces": "rooms",
    "decisions": "support",
    "web": "crawl",
}


def copy_example(name: str, folder: Path | None) -> Path:
    """Copy an example to a new folder, and return the path of its recipe.

    `name` is the example's name or its kind. The folder is named after the example by default.
    """
    name = EXAMPLE_BY_KIND.get(name, name)
    if name not in EXAMPLE_BY_KIND.values():
        raise InputError(f'There is no example "{name}". {suggest(name, EXAMPLE_BY_KIND.values())}')
    target = folder or Path(name)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} already exists. Name a new folder, as in `goldline init --example {name} FOLDER`.")
    shutil.copytree(
        PACKAGE_ROOT / "examples" / name,
        target,
        ignore=shutil.ignore_patterns(".*", "__pycache__"),
        copy_function=shutil.copyfile,
        dirs_exist_ok=True,
    )
    return target / "recipe.yaml"
