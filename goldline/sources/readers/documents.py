"""Files of prose, each of which is one record with an `id` and a `text`."""

import io
import re
from pathlib import Path

import pyarrow as pa

from goldline import arrays
from goldline.errors import InputError
from goldline.sources import limits
from goldline.sources.readers import parquet as parquet_reader
from goldline.sources.readers.records import BAD_TEXT, Records
from goldline.sources.streams import DAMAGE, decompressed, encoding_of, open_source

_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_HEADER = re.compile(r'(?i)(?=.*[,;\t])("?\w+"?[,;\t])*"?(text|content|code)"?([,;\t]"?\w+"?)*\r?\n')


def holds_records(path: Path, name: str) -> bool:
    """Whether a file that is named like prose is a table after all."""
    with open_source(path, name) as file:
        head, _ = decompressed(file)
    encoding, mark = encoding_of(head)
    start = head[len(mark) :].decode(encoding, errors="replace")
    return parquet_reader.recognizes(head) or bool(_JSON.match(start) or _HEADER.match(start))


def read_documents(files: dict[str, bytes]) -> Records:
    """From each file's name and content."""
    texts, problems = zip(*(_text_of(name, content) for name, content in files.items()), strict=True)
    return Records(
        0, pa.table({"id": arrays.strings(list(files)), "text": arrays.strings(texts)}), arrays.strings(problems)
    )


def _text_of(name: str, content: bytes) -> tuple[str | None, str | None]:
    try:
        head, stream = decompressed(io.BytesIO(content))
        encoding, mark = encoding_of(head)
        content = stream.read(limits.RECORD.most + 1)
        if len(content) > limits.RECORD.most:
            raise limits.long_record()
        return content[len(mark) :].decode(encoding).replace("\r\n", "\n"), None
    except limits.TooLarge as error:
        raise InputError(f"{name}: {error}") from None
    except UnicodeDecodeError:
        return None, f"{name} {BAD_TEXT}"
    except DAMAGE as error:
        return None, f"{name} is damaged or cut short ({error})"
