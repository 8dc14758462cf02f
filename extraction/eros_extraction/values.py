"""Reads amounts and dates as values, so that "USD 2,000,000" and "$2 million" have the same reading."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import regex
from dateutil import parser as dates
from text_to_num import alpha2digit

from eros_extraction.separators import normalize_separators
from eros_extraction.words import CARDINALS, ORDINALS, WORD_CHARACTER

Words = tuple[str, ...]

CURRENCIES = {
    **dict.fromkeys(["us$", "usd", "dollar", "dollars", "us dollars"], "$"),
    **dict.fromkeys(["gbp", "pound", "pounds"], "£"),
    **dict.fromkeys(["eur", "euro", "euros"], "€"),
    **dict.fromkeys(["jpy", "yen"], "¥"),
    **dict.fromkeys(["inr", "rs", "rs.", "rupee", "rupees"], "₹"),
    **dict.fromkeys(["cny", "rmb", "yuan"], "cny"),
    **{code: code for code in ("chf", "aud", "cad")},
}
_SCALES = {
    **{"hundred": 2, "thousand": 3, "k": 3, "lakh": 5, "crore": 7},
    **dict.fromkeys(["million", "mln", "mn", "m"], 6),
    **dict.fromkeys(["billion", "bln", "bn", "b"], 9),
    **dict.fromkeys(["trillion", "trn", "tn"], 12),
}
_SMALL = "|".join(CARDINALS)
_ORDINAL = "|".join(ORDINALS[:9])
_BIG = "hundred|thousand|million|billion"
# In lower case, "may" is a month only right before a year.
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May|MAY)|may(?=[\s,]+(?:\d\d?[\s,]+)?\d{4}\b)|june?"
    r"|july?|aug(?:ust)?|sep(?:tember|t)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_MONTH_STOP = r"(?:(?<=\b(?:jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec))\.|\.(?=\ \d\d?,\ \d{4}))?"
"""After a month's full name, a stop ends the sentence: "in May. 20 tenants left" has no date."""
_MONTH_NAMES = "january february march april may june july august september october november december".split()
_ONES = "|".join(CARDINALS[1:10])
_TWO_DIGITS = rf"(?:(?:{'|'.join(CARDINALS[20:])})(?:[ -](?:{_ONES})\b)?|{'|'.join(CARDINALS[10:20])})"
_YEAR_IN_PAIRS = rf"(?P<century>nineteen|twenty)[ -](?:oh?[ -](?P<rest>{_ONES})|(?P<rest>{_TWO_DIGITS}))"
_DAY = r"(?P<day>[0-3]?[0-9])(?:st|nd|rd|th)?"
_SPOKEN_DAY = rf"(?P<day>(?:(?:twenty|thirty)[ -])?(?:{'|'.join(ORDINALS)})|(?:\w+teen|twentie|thirtie)th)"
_YEAR = rf"(?P<year>[12][0-9]{{3}}|{_YEAR_IN_PAIRS}|two\ thousand(?:\ and)?\ (?:{_ONES}|{_TWO_DIGITS}))"
_NO_NOUN = r"(?=[.,;:!?)]|\s*\Z|\ (?:at|and|in|on|to|when|last|this|nineteen|twenty|two\ thousand|[12][0-9]{3})\b)"
"""An ordinal before a noun is no day: "In May the first patients came"."""
_GAP = r"(?:[^\S\n]+|[^\S\n]*\n[^\S\n]*)"  # A line may wrap within a value, but no paragraph ends there.
_START = rf"(?<!{WORD_CHARACTER}|[0-9][.,])"
_END = rf"(?!{WORD_CHARACTER}|[.,][0-9])"
_FLAGS = regex.VERBOSE | regex.IGNORECASE | regex.VERSION1

_DATE = regex.compile(
    rf"""{_START}(?:
        (?P<numeric>[12][0-9]{{3}}(?P<mark>[-/.])[0-9]{{1,2}}(?P=mark)[0-9]{{1,2}}
                   |[0-9]{{1,2}}(?P<mark>[-/.])[0-9]{{1,2}}(?P=mark)[12][0-9]{{3}}
                   |(?<!/)[0-9]{{1,2}}/[0-9]{{1,2}}/[0-9]{{2}}(?!/))
      | (?:{_DAY}(?:{_GAP}(?:of{_GAP})?|-)|{_SPOKEN_DAY}{_GAP}of{_GAP})(?P<month>{_MONTH})
            (?:(?:{_MONTH_STOP}\ ?,?{_GAP}|-){_YEAR})?
      | (?P<month>{_MONTH}){_MONTH_STOP}{_GAP}(?:the{_GAP})?(?:{_DAY}|{_SPOKEN_DAY}{_NO_NOUN})
            (?:\ ?,?{_GAP}{_YEAR})?
      | (?P<month>{_MONTH}){_MONTH_STOP},?{_GAP}(?:of{_GAP})?{_YEAR}
      | (?P<year>{_YEAR_IN_PAIRS})(?!-|\ (?:{_BIG}))
    ){_END}""",
    _FLAGS,
)
_AMOUNT = regex.compile(
    rf"""
    (?P<sign>(?<!\S|[0-9%]\ )[-−]|(?<=\()[-−]|\bminus\ )?
    (?:(?P<currency>\bUS\$|\p{{Sc}}|{_START}\L<codes>)\ ?(?P<sign>[-−])?|{_START})
    (?:
        (?P<digits>(?:[1-9][0-9]{{0,2}}(?:,[0-9]{{3}})+|[1-9][0-9]*|0)(?:\.[0-9]+)?)
        (?![0-9]|[.,][0-9]|(?:st|nd|rd|th|s)\b)
        (?:(?:{_GAP}|-)?(?P<scale>\L<scales>)\b)?
      | (?P<half>half[ -])?an?[ -](?P<scale>{_BIG})\b(?!\ (?:and\ )?(?:{_SMALL}|{_BIG})\b)
      | (?P<words>(?:{_SMALL}|an?(?=\ (?:{_BIG})))\b
            (?:(?:-|{_GAP})(?:(?<=(?:{_BIG})\s)and\ )?(?:{_SMALL}|{_BIG}|(?<=ty-)(?:{_ORDINAL}))\b){{0,12}})
    )
    (?:(?:{_GAP}|-)?(?:(?P<percent>%|per\ ?cent\b|pct\b)|(?P<currency>\L<names>\b|\p{{Sc}})(?!\ ?[0-9])))?
    """,
    _FLAGS,
    codes=[name for name in CURRENCIES if len(name) <= 3 and name != "yen"],
    names=[name for name in CURRENCIES if name.replace(" ", "").isalpha()],
    scales=list(_SCALES),
)
_RANGE = regex.compile(r" ?[-–] ?| (?:to|and|or) ")


class Value(NamedTuple):
    start: int
    end: int
    readings: list[Words]
    """A value is matched by these words. An ambiguous value has several readings, with the likeliest first."""


class _Amount(NamedTuple):
    start: int
    end: int
    number: Decimal | str
    """An ordinal such as "21st" is a string."""
    scale: str
    currency: str
    percent: bool

    def reading(self) -> Words:
        number = self.number
        text = number if isinstance(number, str) else f"{number.scaleb(_SCALES.get(self.scale, 0)):f}"
        if "." in text:
            text = text.rstrip("0").rstrip(".")
        return tuple(filter(None, [self.currency, text, "%" if self.percent else ""]))


@lru_cache(maxsize=256)
def find_values(text: str) -> list[Value]:
    """Return the amounts and dates in the text's order, without overlaps."""
    text = normalize_separators(text)
    values = list(_dates(text))
    edges = [0, *(edge for value in values for edge in value[:2]), len(text)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        amounts = list(_amounts(text, start, end))
        readings = [[amount.reading()] for amount in amounts]
        for at, amount in enumerate(amounts):
            if len(amount.scale) == 1 and not amount.currency:  # "100m" can be meters.
                readings[at].insert(0, (*amount._replace(scale="").reading(), amount.scale))
            if text[amount.start : amount.end].lower().endswith(("pound", "pounds")):  # Pounds can be a weight.
                readings[at].append((*amount._replace(currency="").reading(), "lb"))
        for at, (low, high) in enumerate(pairwise(amounts)):
            if _RANGE.fullmatch(text, low.end, high.start):  # In "£5-10m", each end has the other's unit too.
                currency = low.currency or high.currency
                unit = {"scale": low.scale or high.scale, "percent": low.percent or high.percent}
                readings[at].append(low._replace(currency=currency, **unit).reading())  # type: ignore[arg-type]
                readings[at + 1].append(high._replace(currency=high.currency or currency).reading())
        values += [Value(a.start, a.end, list(dict.fromkeys(r))) for a, r in zip(amounts, readings, strict=True)]
    return sorted(values)


def _dates(text: str) -> Iterator[Value]:
    """Yield the dates as day, month, year, so that "March 14" and "March 2025" are both parts of "14 March 2025"."""
    for match in _DATE.finditer(text):
        in_digits = _in_digits(match["year"] or "2000")
        if match["century"]:  # Speakers say a year as two numbers, as in "nineteen oh five".
            pair = _in_digits(match["century"]), _in_digits(match["rest"])
            in_digits = f"{pair[0]}{pair[1]:0>2}"
            if not match["month"]:
                yield Value(match.start(), match.end(), [(in_digits,), pair])
                continue
        written = match["numeric"] or f"{_in_digits(match['day'] or '1')} {match['month']} {in_digits}"
        readings = []
        for day_first in (False, True) if not written[:4].isdigit() else (False,):
            with suppress(ValueError):
                date: datetime = dates.parse(written, dayfirst=day_first)
                day = [f"day{date.day}"] if match["numeric"] or match["day"] else []
                year = [str(date.year)] if match["numeric"] or match["year"] else []
                readings.append((*day, _MONTH_NAMES[date.month - 1], *year))
        if readings:
            yield Value(match.start(), match.end(), list(dict.fromkeys(readings)))


def _in_digits(number: str) -> str:
    return number if number.isdigit() else alpha2digit(number.lower().replace("-", " "), "en", 0)


def _amounts(text: str, position: int, end: int) -> Iterator[_Amount]:
    while match := _AMOUNT.search(text, position, end):
        number: Decimal | str = Decimal(match["digits"].replace(",", "")) if match["digits"] else Decimal(1)
        if match["words"]:
            parts = list(regex.finditer(r"\w+", match["words"]))
            spoken = ["one" if part[0].lower() in ("a", "an") else part[0].lower() for part in parts]
            # "ten thirty" is two numbers: take the longest run of words that is one.
            for count in range(len(parts), 0, -1):
                digits = _in_digits(" ".join(spoken[:count]))
                if regex.fullmatch(r"[0-9]+(st|nd|rd|th)?", digits):
                    break
            if count < len(parts):
                match = _AMOUNT.match(text, match.start(), match.start("words") + parts[count - 1].end()) or match
            number = Decimal(digits) if digits.isdigit() else digits
        if isinstance(number, Decimal):
            number *= Decimal("0.5" if match["half"] else 1) * (-1 if match["sign"] else 1)
        currency = (match["currency"] or "").lower()
        scale = (match["scale"] or "").lower()
        position = match.end()
        currency = CURRENCIES.get(currency, currency)
        yield _Amount(match.start(), position, number, scale, currency, bool(match["percent"]))
