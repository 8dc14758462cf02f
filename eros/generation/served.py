"""Has a chat model behind a server write summaries, and asks again when a claim fails."""

from collections.abc import Sequence

from eros.data.chat import DEFAULT_PROMPT, with_document
from eros_extraction.statements import preamble_length
from eros_rewards.chat_client import Messages
from eros_rewards.claims.scorer import Claim


def first_request(document: str, prompt: str | None = None, words: int | None = None) -> Messages:
    """Build the messages that ask for a summary of the whole document."""
    length = f"\n\nWrite about {words} words." if words else ""
    return [{"role": "user", "content": with_document(prompt or DEFAULT_PROMPT, document) + length}]


def second_request(messages: Messages, summary: str, failing_claims: Sequence[Claim]) -> Messages:
    """Continue a conversation with the model's summary, and a request to correct the claims that failed."""
    lines = ["The text does not support these claims of your summary:"]
    for claim in failing_claims:
        wrong = ", ".join(f'"{words.text}"' for words in claim.spans if words.text != claim.text)
        lines.append(f"- {claim.text} (Check these words: {wrong}.)" if wrong else f"- {claim.text}")
    lines.append("Write the summary again, as first asked. Say only what the text says, and write only the summary.")
    return [*messages, {"role": "assistant", "content": str(summary)}, {"role": "user", "content": "\n".join(lines)}]


def summary_in(reply: str) -> str:
    """Return a reply's text without a preamble such as "Here is a summary:"."""
    return reply[preamble_length(reply) :].strip()
