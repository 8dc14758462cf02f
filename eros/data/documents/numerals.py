"""The numbers that a word processor or a browser shows before a list's items."""

_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_LARGEST_SPELLED = 3999


def spelled(number: int, style: str) -> str:
    """`style` is as HTML's `type`: `a`, `A`, `i` or `I`. Any other gives digits."""
    if style not in ("a", "A", "i", "I") or not 0 < number <= _LARGEST_SPELLED:
        return str(number)
    if style.lower() == "a":
        rounds, letter = divmod(number - 1, 26)
        return chr(ord(style) + letter) * (rounds + 1)
    text = ""
    for letters, value in _ROMAN.items():
        count, number = divmod(number, value)
        text += letters * count
    return text.upper() if style == "I" else text
