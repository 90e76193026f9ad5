"""Read the chat template that a recipe names as a file."""

from dataclasses import replace
from pathlib import Path

from goldline.config.load import LoadedRecipe
from goldline.errors import InputError
from goldline.tokenizing.vocabulary import probe_template


def with_template_text(loaded: LoadedRecipe) -> LoadedRecipe:
    """Return the recipe with the text of its `tokenizer.chat_template` file in place of the file's path.

    Cache keys and the manifest then hold the text, so editing the file gives a new version, and moving it doesn't.
    """
    settings = loaded.recipe.tokenizer
    if settings.chat_template is None or _is_jinja(settings.chat_template):
        return loaded
    with loaded.locations.error_context("tokenizer", "chat_template"):
        text = _read_template(loaded.locations.folder / Path(settings.chat_template).expanduser())
    tokenizer = settings.model_copy(update={"chat_template": text})
    return replace(loaded, recipe=loaded.recipe.model_copy(update={"tokenizer": tokenizer}))


def _is_jinja(text: str) -> bool:
    return "{{" in text or "{%" in text


def _read_template(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(
            f"{path} can't be read: {error.strerror}. Give the path of a Jinja file, or the template's own text."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if path.suffix.lower() == ".json" or not _is_jinja(text):
        raise InputError(f"{path} is not a Jinja template. Name a file that holds the template and nothing else.")
    try:
        probe_template(text)
    except InputError as error:
        raise InputError(f"{path.name} is not supported. {error}") from None
    return text
