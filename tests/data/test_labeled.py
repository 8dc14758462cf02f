import json

import pytest

from eros import ErosError
from eros.data.columns import Columns
from eros.data.labeled import labeled_texts
from eros.data.tables import table_of
from eros.evaluation.spans import best_threshold, span_scores
from eros_extraction.entity import Entity

TEXT = "We keep  your email"
EXPECTED = [Entity("We", "who", 0, 2), Entity("your email", "data", 9, 19)]


def read(row):
    return labeled_texts(table_of([row], "a.json"), Columns())


@pytest.mark.parametrize(
    "row",
    [
        {"context": TEXT, "span_posLabel": {"3;4": "data", "0;0": "who", "7;7": None}},
        {
            "text": TEXT,
            "entities": [
                {"start": 0, "end": 2, "label": "who", "text": "We"},
                {"start": 8, "end": 19, "label": "data"},
            ],
        },
        {"document": TEXT, "spans": json.dumps([[0, 2, "who"], [9, 19, "data"]])},
    ],
)
def test_word_spans_and_character_offsets_read_alike(row):
    assert read(row)[0].entities == EXPECTED


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"labels": []}, "no column of labeled spans"),
        ({"span_posLabel": {"4;5": "data"}}, "row 1, span_posLabel: '4;5' is no span of its 5 words"),
        ({"span_posLabel": {"1-2": "data"}}, "'1-2' is no span"),
        ({"entities": None}, r"found None.*\[\] for none"),
        ({"entities": [[9, 20, "data"]]}, "9 to 20 is no span of its 19 characters"),
        ({"entities": [{"start": 0, "label": "who"}]}, "Give each span a start, an end and a label"),
        ({"entities": [{"start": 0, "end": 1, "label": "who", "text": "We"}]}, "are 'W', not 'We'"),
        ({"entities": [[0, 2, 7]]}, "the label of 'We' is 7"),
        ({"entities": [[0, 7, "a"], [3, 13, "b"]]}, "overlap"),
    ],
)
def test_a_bad_span_is_an_error_with_its_row(cells, message):
    with pytest.raises(ErosError, match=message):
        read({"text": TEXT, **cells})


def test_scores_and_the_threshold_by_hand():
    texts = read({"text": TEXT, "entities": [[0, 2, "who"], [9, 19, "data"]]})
    scores = span_scores(texts, [[EXPECTED[0], Entity("keep", "who", 3, 7), Entity("email", "data", 14, 19)]])
    assert (scores["precision"], scores["recall"], scores["f1"]) == pytest.approx((100 / 3, 50, 40))
    assert (scores["labels"]["who"]["f1"], scores["labels"]["data"]["f1"]) == pytest.approx((200 / 3, 0))
    # Keeping one, two, three and four spans gives F1 2/3, 2/4, 4/5 and 4/6.
    confidences = {(0, 0, 2, "who"): 0.9, (0, 3, 7, "who"): 0.6, (0, 9, 19, "data"): 0.4, (0, 7, 8, "who"): 0.2}
    assert best_threshold(texts, confidences) == pytest.approx(0.3)
