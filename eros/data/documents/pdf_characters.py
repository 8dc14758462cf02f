"""A PDF page's characters, with what only their places show: accents that stand over a letter, and superscripts."""

import unicodedata

import pypdfium2

_ACCENTS = dict(
    zip("`´ˆ˜¯˘˙¨˚˝ˇ¸˛", "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328", strict=True)
)
_SMALLER = 0.85
_RAISED_BY = 0.15
"""Of the height of the character before."""


def page_characters(page: pypdfium2.PdfTextPage) -> list[str]:
    """What each of them reads as."""
    codes = (pypdfium2.raw.FPDFText_GetUnicode(page, at) for at in range(page.count_chars()))
    characters = [chr(code) if code <= 0x10FFFF else "\ufffd" for code in codes]
    text = characters.copy()
    for at, character in enumerate(characters):
        if character in _ACCENTS:
            letters = (near for near in (at + 1, at - 1) if 0 <= near < len(text) and characters[near].isalpha())
            if (under := next((near for near in letters if _stands_over(page, at, near)), None)) is not None:
                letter = text[under].replace("ı", "i")  # TeX takes the dot off to make room.
                text[at] = ""
                text[under] = unicodedata.normalize("NFC", letter + _ACCENTS[character])
        elif character.isdigit() and at and characters[at - 1].isalnum() and _is_raised(page, at):
            text[at] = f"^{character}"
    return text


def _stands_over(page: pypdfium2.PdfTextPage, accent: int, letter: int) -> bool:
    """It does not in "it´s", where it is an apostrophe."""
    left, _, right, _ = page.get_charbox(accent)
    start, _, end, _ = page.get_charbox(letter, loose=True)
    return start < (left + right) / 2 < end


def _is_raised(page: pypdfium2.PdfTextPage, at: int) -> bool:
    (_, base, _, top), (_, bottom, _, own_top) = (page.get_charbox(index, loose=True) for index in (at - 1, at))
    return own_top - bottom < _SMALLER * (top - base) and bottom - base > _RAISED_BY * (top - base)
