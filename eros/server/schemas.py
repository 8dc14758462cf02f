"""Defines the requests' bodies. No field names a file, a model or a plugin, and bounds limit one request's cost."""

from typing import Annotated, Literal

from pydantic import AliasChoices, BaseModel, Field

MAX_DOCUMENTS = 256
MAX_TOKENS = 1024
Text = Annotated[str, Field(pattern=r"\S")]


class CheckBody(BaseModel, extra="forbid", str_min_length=0):  # A bound makes pydantic refuse invalid Unicode.
    documents: list[Text] = Field(min_length=1, max_length=MAX_DOCUMENTS)
    summaries: list[str]


class SummarizeBody(BaseModel, extra="forbid", strict=True):
    documents: list[Text] = Field(min_length=1, max_length=MAX_DOCUMENTS)
    faithful: bool | None = None
    verify: bool | None = None
    candidates: int | None = Field(None, ge=1, le=16)
    entities: Text | list[Text] | list[list[Text]] | None = None
    exclude: Text | list[Text] | list[list[Text]] | None = None
    focus: Text | list[Text] | list[list[Text]] | None = None
    words: int | None = Field(None, ge=1, le=MAX_TOKENS)
    num_beams: int | None = Field(None, ge=1, le=16)
    max_target_length: int | None = Field(None, ge=1, le=MAX_TOKENS)
    min_target_length: int | None = Field(None, ge=0, le=MAX_TOKENS)
    length_penalty: float | None = Field(None, ge=-10, le=10)
    no_repeat_ngram_size: int | None = Field(None, ge=0, le=MAX_TOKENS)
    encoder_repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    word_repetition_penalty: float | None = Field(None, ge=0, le=100)
    do_sample: bool | None = None
    temperature: float | None = Field(None, ge=0.001, le=100)
    top_p: float | None = Field(None, gt=0, le=1)


class Message(BaseModel, str_min_length=0):
    role: str
    content: str | list[dict[str, str]] | None = None


class ChatBody(BaseModel):
    messages: list[Message]
    max_tokens: int | None = Field(None, ge=1, validation_alias=AliasChoices("max_tokens", "max_completion_tokens"))
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    n: Literal[1] | None = None
    stream: bool | None = None
