"""Suggest cleaning steps for text that comes from the web."""

from collections import Counter
from collections.abc import Iterator

from goldline.cleaning.language import identify_language
from goldline.commands.init.draft import Draft
from goldline.commands.init.survey import Survey
from goldline.sources.fetch.locate import SourceFile
from goldline.sources.fetch.selection import is_web_file
from goldline.sources.readers.documents import read_documents
from goldline.sources.readers.html import list_library_versions
from goldline.sources.readers.options import ignore_warning
from goldline.sources.readers.records import read_records

_MAX_FILES = 3
_MAX_DOCUMENTS = 50
"""The language is guessed from this many pages of each of that many files."""


def suggest_cleaning(draft: Draft, survey: Survey) -> None:
    """Give a recipe for raw pages the usual steps. For tables of text with URLs, add them only as a comment."""
    if draft.content["kind"] != "text":
        return
    files = [surveyed.file for surveyed in survey.files]
    web_files = [file for file in files if is_web_file((file.documents or [file])[0].name)]
    if web_files:
        texts = [text for file in web_files[:_MAX_FILES] for text in _read_some_texts(file) if text]
        languages = Counter(next(iter(identify_language(text))) for text in texts)
        language = languages.most_common(1)[0][0] if languages else "en"
        steps = [{"language": [language]}, {"quality": ["gopher", "fineweb"]}, {"mask": ["email", "ip", "phone"]}]
        draft.content["clean"] = steps
        draft.comments["clean"] = "See what these do with `goldline build RECIPE --sample 200`."
        draft.warnings.append(
            f"These are web pages, so the recipe has cleaning steps. They keep only the most frequent language "
            f"({language}), drop pages of low quality, and mask personal details."
        )
    elif any("url" in surveyed.columns for surveyed in survey.files):
        draft.comments["clean"] = (
            "[{language: [en]}, {quality: [gopher, fineweb]}, {mask: [email, ip, phone]}]  # Uncomment for web text."
        )


def _read_some_texts(file: SourceFile) -> Iterator[str | None]:
    list_library_versions(file.options)  # This raises if the library that reads pages is not installed.
    if file.documents:
        contents = {document.name: document.path.read_bytes() for document in file.documents[:_MAX_DOCUMENTS]}
        records = read_documents(contents, file.options, ignore_warning)
    else:
        records = next(read_records(file.path, file.name, file.options, ignore_warning))
    yield from records.table["text"][:_MAX_DOCUMENTS].to_pylist()
