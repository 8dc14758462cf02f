import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eros_extraction.entity import Entity
from eros_extraction.statements import asserted_entities, asserted_text, preamble_length, statements
from eros_extraction.support import widen_to_values


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ("Fares rise , he said. Ms. Dawson agreed.", ["Fares rise , he said.", "Ms. Dawson agreed."]),
        ("Sure! Here's a short summary of the notice (Dec. 17).\n\nFares rise.", ["Fares rise."]),
        ("Here is the summary: fares rise.", ["fares rise."]),
        ("Here is a summary of how Acme sells data.", ["Here is a summary of how Acme sells data."]),
        ("Sure enough, fares rise. Okay Ltd. pays.", ["Sure enough, fares rise.", "Okay Ltd. pays."]),
        ("Fares rise.\n\nLet me know if you'd like more! I hope this helps.", ["Fares rise."]),
        ("If you have questions, feel free to call Acme.", ["If you have questions, feel free to call Acme."]),
        ("## Summary\r\n\r\n**Key points:**\r\n- Fares rise.\r\n- Buses go.", ["Fares rise.", "Buses go."]),
        ("Fares\n=====\n**What changes?**\nFares **rise** by `5%`.", ["Fares rise by 5%."]),
        ("Fares rise in\r\nthe north\nBuses go", ["Fares rise in the north", "Buses go"]),
        ("fares rise .\nbuses go .", ["fares rise .", "buses go ."]),
        ("Acme does not:\n- sell\n\n| Age |\n|---|\n| 16 |", ["Acme does not sell", "Age: 16."]),
        ("Acme does not:\n- sell\n\n1. Acme keeps logs.", ["Acme does not sell", "Acme keeps logs."]),
        ("Acme does not:\n1. sell\n- Acme keeps logs.", ["Acme does not sell", "Acme keeps logs."]),
        ("Acme does not:\n- sell\n\n* rent", ["Acme does not sell", "Acme does not rent"]),
        ("Acme does not:\n- sell to:\n  1. shops\n- rent", ["Acme does not sell to shops", "Acme does not rent"]),
        ("## Never collected\n- Email\n\n1. Phone", ["Never collected: Email", "Never collected: Phone"]),
        ("# Acme sells your data.", ["Acme sells your data."]),
        ("**Bottom line:** fares rise.\n**Buses:** they go.", ["fares rise.", "Buses: they go."]),
        ("1. Fares rise. Buses go.\n2) Trains stay.\n(3) Ok.", ["Fares rise.", "Buses go.", "Trains stay.", "Ok."]),
        ("Fares rise [1]. Buses go.[2][3] Trains stay [^4][5, 6].", ["Fares rise.", "Buses go.", "Trains stay."]),
        ("Fares rise (Source 2) in [Leeds](https://a.example/1)【4:0†a】.", ["Fares rise in Leeds."]),
        ("The a_b_c rate is 2 * 3 * 4 [2019].", ["The a_b_c rate is 2 * 3 * 4 [2019]."]),
        ("Acme does not:\n• sell data.\n• rent it", ["Acme does not sell data.", "Acme does not rent it"]),
        (
            "We pay. Acme keeps:\n- mail. It is safe.\n\nBuses go",
            ["We pay.", "Acme keeps: mail.", "It is safe.", "Buses go"],
        ),
        ("## Never collected\n- Email\n- We sell nothing.", ["Never collected: Email", "We sell nothing."]),
        ("- **Fines:**\n  - First: $5\n- Buses go", ["Fines: First: $5", "Buses go"]),
        (
            "| Data | Kept |\n|---|---|\n| **Logs** | 90 days |\n| Mail | |",
            ["Data: Logs; Kept: 90 days.", "Data: Mail."],
        ),
        ("```markdown\nFares rise.\n```", ["Fares rise."]),
        ("#Person1# pays #Person2#.", ["#Person1# pays #Person2#."]),
        ("He said this:", ["He said this:"]),
        ("## Acme collects data\n- Email", ["Acme collects data", "Acme collects data: Email"]),
    ],
)
def test_only_what_asserts_something_is_a_statement_and_it_is_whole(summary, expected):
    assert [statement.text for statement in statements(summary)] == expected


def test_offsets_count_in_the_summary_as_it_was_given():
    summary = "Here are 2 points:\r\n\r\n1. **Fares** rise [1].\r\n2. Buses go."
    assert [summary[slice(*found.span)] for found in statements(summary)] == ["**Fares** rise [1].", "Buses go."]
    assert asserted_text(summary).split() == ["Fares", "rise", ".", "Buses", "go."]


@pytest.mark.parametrize(
    ("text", "is_answer"),
    [
        ("I do not know.", False),
        ("Unable to answer based on the given passages.", False),
        ("Sorry, I can’t help with that.", False),
        ("I don't know why fares rise.", True),
        ("I cannot come on Friday.", True),
    ],
)
def test_a_refusal_is_no_answer(text, is_answer):
    assert [statement.is_answer for statement in statements(text)] == [is_answer]


@pytest.mark.parametrize(
    ("text", "absent"),
    [
        ("The privacy notice says nothing about children's data.", "children's data"),
        ("There is no mention of fees in the contract.", "fees"),
        ("The policy does not mention fees, but Acme sells data.", None),
        ("The minister does not mention fees.", None),
    ],
)
def test_a_statement_can_be_about_what_the_source_lacks(text, absent):
    assert [statement.absent for statement in statements(text)] == [absent]


def test_no_entity_runs_from_one_line_into_the_next_unless_its_sentence_does():
    def tag(texts):
        return [
            [Entity(m[0], "ORG", *m.span()) for m in re.finditer(r"[A-Z]\w+(\s(the\s)?[A-Z]\w+)*", t)] for t in texts
        ]

    summaries = ["he joins Leeds United\nNew deal", "", "1. he met Alfred\nthe Great"]
    found = [[(e.text, e.start) for e in entities] for entities in asserted_entities(tag, summaries)]
    assert found == [[("Leeds United", 9), ("New", 22)], [], [("Alfred\nthe Great", 10)]]


@pytest.mark.parametrize("summary", ["1. It opens in April.\n2. It is free.", "It opens in April\n5 people run it"])
def test_no_value_runs_into_the_next_line(summary):
    month = Entity("April", "DATE", summary.index("April"), summary.index("April") + 5)
    assert widen_to_values(month, summary) == month


PIECES = ["We pay", ".", ":", " ", "\n", "\r", "- ", "1. ", "  ", "**", "# ", "|", "|---|", "[1]", "> ", "\0", "🙂"]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_statements_are_in_order_and_blanking_keeps_every_offset(summary):
    edges = [edge for statement in statements(summary) for edge in statement.span]
    assert edges == sorted(edges) and all(0 <= edge <= len(summary) for edge in edges)
    assert all(new in (old, " ") for old, new in zip(summary, asserted_text(summary), strict=True))


@pytest.mark.parametrize(
    ("preamble", "rest"),
    [
        ("Here is a summary.", " Acme sells.\nCobalt buys."),
        ("Okay, here are the key points:", "\n- Acme sells."),
        ("Summary:", " **Acme** sells."),
        ("", "Action items:\n- Call Acme."),
        ("Here is the summarized text that you gave:", "\n\nAcme sells."),
        ("", "Here is a summary:"),
    ],
)
def test_a_replys_preamble_ends_where_its_content_begins(preamble, rest):
    assert preamble_length(preamble + rest) == len(preamble)


@pytest.mark.parametrize("form", ["### {}", "**{}**"])
@pytest.mark.parametrize(
    ("heading", "is_claim"),
    [
        ("The clinic is closing for good", True),
        ("Refunds Won't Be Paid", True),
        ("You can cancel at any time", True),
        ("Acme sells your data", True),
        ("Council approved the merger", True),
        ("Revenue jumped 40%", True),
        ("Clinic closes for good", True),
        ("Clinic Closes for Good", True),
        ("Council approves budget", True),
        ("Nurses strike over pay", True),
        ("Profits fell", True),
        ("CEO arrested", True),
        ("Factory to close", True),
        ("Sales up 12%", True),
        ("Data Retention", False),
        ("Price changes for members", False),
        ("Topics discussed", False),
        ("Things to know", False),
        ("Getting paid", False),
        ("Ihre Rechte und unsere Pflichten", False),
        ("How your data is used", False),
        ("Information We May Collect", False),
        ("Data that is shared", False),
        ("Is my data safe?", False),
        ("Your rights and choices", False),
        ("Changes to the policy", False),
        ("Meeting of May 12", False),
        ("Annual results 2024", False),
    ],
)
def test_a_heading_that_makes_a_statement_is_a_claim_and_one_that_names_a_topic_is_none(form, heading, is_claim):
    found = statements(f"{form.format(heading)}\n\nFares rise.")
    assert [statement.text for statement in found] == [heading] * is_claim + ["Fares rise."]
