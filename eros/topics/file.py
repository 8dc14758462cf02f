"""Reads a YAML file of topics."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from eros_extraction.errors import ErosError
from eros_extraction.text import read_text

_SHIPPED = {"privacy": Path(__file__).with_name("privacy.yaml")}
_FORM = "Under `topics:`, give each name a list of `examples`, and optionally a `title` and a list of `keywords`."
_CLAUSE_NUMBER = re.compile(r"(?<=\S )#(?=\d)")
_HASH = "\ue000"
"""This character stands in for the # of "clause #4", with which YAML would begin a comment."""


class _Loader(yaml.BaseLoader):
    """Keeps every value a string, and refuses a key that comes twice."""

    def construct_scalar(self, node: Any) -> str:
        return str(super().construct_scalar(node)).replace(_HASH, "#")

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        keys = Counter(str(key.value) for key, _ in node.value)
        if repeated := [key for key, count in keys.items() if count > 1]:
            raise yaml.YAMLError(f"{repeated[0]!r} is given twice")
        return super().construct_mapping(node, deep)


@dataclass(frozen=True)
class Topic:
    name: str
    title: str
    examples: list[str]
    """The examples are sentences on the topic, such as a document would have."""
    keywords: list[str]


def read_topics(name: str) -> tuple[list[Topic], list[str]]:
    """Return the topics, and the examples of sentences that are on no topic."""
    path = _SHIPPED.get(name, Path(name).expanduser())
    try:
        given = yaml.load(_CLAUSE_NUMBER.sub(_HASH, read_text(path)), _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ErosError(f"{path}: broken YAML ({' '.join(str(error).split()):.200}). Mend it.") from error
    _check_keys(given, {"topics", "other"}, str(path))
    if not isinstance(given.get("topics"), dict) or not given["topics"]:
        raise ErosError(f"{path}: it has no topics. {_FORM}")
    topics = []
    for key, fields in given["topics"].items():
        place = f"{path}, topic {key}"
        fields = fields if isinstance(fields, dict) else {"examples": fields}
        _check_keys(fields, {"title", "examples", "keywords"}, place)
        if not (examples := _texts(fields, "examples", place)):
            raise ErosError(f"{place}: it has no examples. {_FORM}")
        keywords = _texts(fields, "keywords", place)
        if isinstance(fields.get("keywords"), str):
            keywords = [word.strip() for word in re.split("[,;\n]", fields["keywords"]) if word.strip()]
        topics.append(Topic(key, " ".join(_texts(fields, "title", place)) or key, examples, keywords))
    return topics, _texts(given, "other", str(path))


def _check_keys(fields: Any, known: set[str], place: str) -> None:
    if not isinstance(fields, dict):
        raise ErosError(f"{place}: it has no topics. {_FORM}")
    if unknown := fields.keys() - known:
        raise ErosError(f"{place}: {min(unknown)} is not one of {', '.join(sorted(known))}. {_FORM}")


def _texts(fields: dict[str, Any], name: str, place: str) -> list[str]:
    value = fields.get(name, [])
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise ErosError(f"{place}: {name} must be texts. Put quotes around one that has a colon.")
    return [text for text in texts if text.strip()]
