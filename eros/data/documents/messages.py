"""Turns subtitles and mail into the words that were said or written."""

import email
import email.policy
import html
import io
from itertools import groupby
from typing import Any

import webvtt
from webvtt.errors import MalformedCaptionError, MalformedFileError

from eros.data.documents.html_text import markup_text
from eros.terminal import log, some
from eros_extraction.errors import as_eros_error
from eros_extraction.text import decode_text

_HEADERS = ("From", "To", "Cc", "Date", "Subject")


def transcript_text(text: str, kind: str, source: str) -> str:
    """Return a line for each turn, after the speaker's name if the cues have one. `kind` is `vtt` or `srt`."""
    failures = MalformedFileError, MalformedCaptionError, ValueError, IndexError
    with as_eros_error(f"{source}: cannot read it as subtitles", "Give --format text.", *failures):
        cues = webvtt.from_buffer(io.StringIO(text.lstrip()), format=kind)
    if len(cues) < sum("-->" in line for line in text.splitlines()):
        log.warning(f"{source}: some cues are empty or have broken times, and are not read.")
    turns = []
    for voice, own in groupby(cues.captions, key=lambda cue: cue.voice):
        # Rolling captions show each line twice.
        lines = [line for line, _ in groupby(line.strip() for cue in own for line in cue.text.splitlines()) if line]
        turns.append(html.unescape(f"{voice}: {_join_turns(lines)}" if voice else _join_turns(lines)))
    return "\n".join(turns)


def _join_turns(lines: list[str]) -> str:
    """Join the lines of cues into turns. Some programs write the speaker into each cue, as in "Ann Lee: Hello"."""

    def speaker(line: str) -> str:
        name, colon, _ = line.partition(": ")
        return name + colon if colon and name.istitle() and len(name.split()) <= 3 else ""

    text = current = ""
    for line in lines:
        name = speaker(line)
        text += f"\n{line}" if name not in ("", current) else f" {line.removeprefix(name)}"
        current = name or current
    return text.strip()


def mail_text(data: bytes, source: str, encoding: str | None) -> str:
    """Return a mail's sender, recipients, date and subject, followed by its body."""
    with as_eros_error(f"{source}: cannot read it as mail", "Give --format text.", Exception):
        message: Any = email.message_from_bytes(data, policy=email.policy.default)
        head = "\n".join(f"{name}: {message[name]}" for name in _HEADERS if message[name])
        body = message.get_body(("plain", "html"))
        attached = [part.get_filename() or part.get_content_type() for part in message.iter_attachments()]
    if attached:
        log.warning(f"{source}: its attachments are not read ({some(attached)}). Save them as files.")
    if body is None:
        return head
    declared = body.get_content_charset("").replace("\0", "")
    text = decode_text(body.get_payload(decode=True) or b"", source, encoding or declared)
    return f"{head}\n\n{markup_text(text) if body.get_content_subtype() == 'html' else text}".strip()
