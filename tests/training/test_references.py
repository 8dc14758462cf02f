"""Stage one learns only from what the checker passes."""

import pytest
import tiny

FALSE = "Penguins juggle marmalade."


@pytest.fixture
def targets(sft, tmp_path):
    """Returns a run's targets, with what takes no loss in brackets. The checker fails each claim about penguins."""
    plugin = tmp_path / "birds.py"
    plugin.write_text("def check(passages, claims):\n    return [0.0 if 'enguins' in c else 1.0 for c in claims]\n")

    def build(summaries, **options):
        rows = [row | {"summary": text or row["summary"]} for row, text in zip(tiny.pairs(), summaries, strict=False)]
        options = {"checker": f"{plugin}:check", "repair_references": False, "check_references": True} | options
        setup = sft(rows=rows, max_target_length=100, **options).setup
        return [shown(row.target, setup.model.vocabulary) for row in setup.train]

    return build


def shown(target, vocabulary):
    text = vocabulary.text_of(target.actions[:-1]).strip()
    for start, end in target.masked:
        assert not any(start <= first < end for places in target.places for first, _ in places)
        masked = vocabulary.text_of(target.actions[start:end]).strip()
        text = text.replace(masked, f"[{masked}]")
    return text


def test_a_failing_sentence_takes_no_loss_and_a_row_with_no_other_is_left_out(targets, caplog):
    caplog.set_level("INFO", "eros")
    first, second, _ = (row["summary"] for row in tiny.pairs(3))
    named = f"{tiny.NAMES[1]} juggles penguins."
    given = [None, f"{named} {second} {FALSE}", FALSE]
    assert targets(given) == [first, f"[{named}] {second} [{FALSE}]"]
    assert "Of 3 references, 1 pass the checker, 1 are left out, and 1 take no loss" in caplog.text
    assert targets(given, check_references=None) == [first, *given[1:]]  # The references are not to be repaired.
    assert targets(given, check_references=False) == targets(given, checker="none") == [first, *given[1:]]


def test_a_sentence_that_only_names_a_topic_takes_no_loss_either(targets):
    first, second = (row["summary"] for row in tiny.pairs(2))
    hedge = "They talk about it."
    assert targets([None, f"{second} {hedge}", hedge]) == [first, f"{second} [{hedge}]"]


def test_the_failing_sentence_is_still_the_masked_one_where_a_heading_gains_a_stop(targets, models):
    second = tiny.pairs(2)[1]["summary"]
    found = targets([None, f"Summary\n{second}\npenguins juggle."], model=models["t5"], copy_head="none")[1]
    assert second in found.partition("[")[0] and found.endswith("juggle.]")


def test_if_most_references_fail_the_start_writes_their_targets(targets, trained, caplog):
    assert targets([FALSE, FALSE, FALSE, None], model=trained) == [row["summary"] for row in tiny.pairs(4)]
    assert "most references fail the checker. `eros data write`" in caplog.text


def test_a_checker_that_passes_nothing_is_not_obeyed(sft, tmp_path, caplog):
    (tmp_path / "never.py").write_text("def check(passages, claims):\n    return [0.0] * len(claims)\n")
    rows = sft(checker=f"{tmp_path / 'never.py'}:check", max_target_length=8).setup.train
    assert [row.example.summary for row in rows] == [row["summary"] for row in tiny.pairs()]
    assert "nearly nothing passes the checker" in caplog.text


def test_a_name_that_repair_shortens_does_not_cost_the_row(sft, tmp_path):
    (tmp_path / "words.py").write_text("from tiny import by_words\n")
    rows = [{"document": "so Murray won the final.", "summary": "Andy Murray won the final."}] * 2
    rows.append({"document": "so Cobalt lost.", "summary": "Cobalt lost."})
    people = tiny.save_extractor(tmp_path / "people", {"PERSON": "^[A-Z]"})
    options = {
        "extractor": people,
        "rows": rows,
        "checker": f"{tmp_path / 'words.py'}:by_words",
        "max_target_length": 30,
    }
    assert [row.example.summary for row in sft(**options).setup.train] == [row["summary"] for row in rows]
    assert rows[0]["summary"] not in [
        row.example.summary for row in sft(repair_references=False, check_references=True, **options).setup.train
    ]
