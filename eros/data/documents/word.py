"""A Word document to its text as it stands: tracked deletions and struck-out words are gone, footnotes come last."""

import io

import mammoth

from eros.data.documents.web_pages import markup_text
from eros.data.files import unzipping


def word_text(data: bytes, source: str) -> str:
    with unzipping(data, source, "a Word document"):
        return markup_text(
            mammoth.convert(io.BytesIO(data), convert_image=lambda image: []).value.replace("↑</a>", "</a>")
        )
