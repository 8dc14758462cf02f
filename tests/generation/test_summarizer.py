import json
import pickle
import shutil
from functools import partial

import pytest
import tiny
import torch

from eros import ErosError, Summarizer
from eros.generation.beam_search import generate
from eros.generation.options import Decoding
from eros_extraction.loader import load_extractor

SHORT, LONG = "Acme collects your email.", " and ".join(tiny.NAMES * 4)


@pytest.fixture(scope="module")
def summarizer(trained):
    return Summarizer.from_pretrained(trained)


def test_entities_are_traced_to_what_was_copied(summarizer):
    row = tiny.pairs()[1]
    summary = summarizer(row["document"])
    assert summary == row["summary"]
    assert [(e.text, e.supported, e.copied) for e in summary.entities] == [
        ("Borealis Labs", True, True),
        ("Everly Group", True, True),
    ]
    for entity in summary.entities:
        assert summary[entity.start : entity.end] == row["document"][entity.source_start : entity.source_end]
    assert pickle.loads(pickle.dumps(summary)).entities == summary.entities


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("beams", [1, 3])
def test_a_row_is_written_the_same_alone_and_in_any_batch(models, extractor, family, beams):
    model, texts = tiny.with_head(models[family], extractor), [SHORT, LONG, "no names", *tiny.NAMES]
    together, alone = (
        Summarizer(model, load_extractor(extractor), size)(texts, num_beams=beams, max_target_length=12)
        for size in (4, 1)
    )
    assert together == alone
    assert len(set(together)) > 2
    assert not any(token in text for text in together for token in ("<pad>", "</s>", "<s>", "<unk>", "<mask>"))


def test_a_tokenizer_saved_with_left_padding_changes_nothing(summarizer, trained, tmp_path):
    shutil.copytree(trained, tmp_path / "left")
    path = tmp_path / "left/tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"padding_side": "left", "truncation_side": "left"}))
    assert Summarizer.from_pretrained(tmp_path / "left")([SHORT, LONG]) == [summarizer(SHORT), summarizer(LONG)]


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("beams", [1, 3])
def test_a_plain_model_writes_what_transformers_writes(models, extractor, family, beams):
    model = tiny.with_head(models[family], extractor, "none")
    sources, _ = tiny.batches(model, [{"document": LONG}])
    generation = Decoding(num_beams=beams, max_target_length=15, no_repeat_ngram_size=2).applied_to(model)
    expected = model.backbone.pretrained.generate(sources.ids, generation_config=generation)[:, len(model.opening) :]
    assert generate(model, model.encode(sources), [""], generation) == expected.tolist()


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_beams_favor_the_sources_tokens_as_in_transformers(models, extractor, family):
    model = tiny.with_head(models[family], extractor, "none")
    summarizer, options = Summarizer(model, load_extractor(extractor)), {"num_beams": 3, "max_target_length": 8}
    generation = Decoding(encoder_repetition_penalty=3, **options).applied_to(model)
    found = summarizer([SHORT, LONG], encoder_repetition_penalty=3, **options)
    assert found != summarizer([SHORT, LONG], **options)
    for text, summary in zip([SHORT, LONG], found, strict=True):
        ids = tiny.batches(model, [{"document": text}])[0].ids
        [expected] = model.backbone.pretrained.generate(ids, generation_config=generation)
        assert summary == model.vocabulary.tokenizer.decode(expected, skip_special_tokens=True).strip()
    with pytest.raises(ErosError, match="only acts on beam search"):
        summarizer(SHORT, num_beams=1, encoder_repetition_penalty=3)


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("token", ["<s>", "<pad>", "Ġ", "Ċ"])
def test_a_model_that_would_write_only_blanks_is_made_to_go_on(bart, extractor, token, beams):
    model = tiny.with_head(bart, extractor, "none")
    liked = model.vocabulary.tokenizer.convert_tokens_to_ids(token)
    model.backbone.pretrained.final_logits_bias[0, [liked, *model.vocabulary.tokenize(" email")[0]]] = torch.tensor(
        [100.0, 50.0]
    )
    summary = Summarizer(model, load_extractor(extractor))(SHORT, num_beams=beams, max_target_length=11)
    assert summary.split() == ["email", "email"]


@pytest.mark.parametrize("head", ["none", "mixture", "paper"])
@pytest.mark.parametrize("token", [".", "</s>"])
def test_a_search_that_favors_its_source_opens_with_a_word(bart, extractor, head, token):
    model = tiny.with_head(bart, extractor, head)
    liked = model.vocabulary.tokenizer.convert_tokens_to_ids(token)
    model.backbone.pretrained.final_logits_bias[0, [liked, *model.vocabulary.tokenize(" email")[0]]] = torch.tensor(
        [100.0, 50.0]
    )
    write = partial(Summarizer(model, load_extractor(extractor)), SHORT, num_beams=2, max_target_length=6)
    assert not write()[:1].isalpha()
    assert write(encoder_repetition_penalty=1.6).startswith("email")


def test_greedy_decoding_under_the_papers_head_takes_the_likeliest_action_of_a_full_pass(bart, extractor):
    model = tiny.with_head(bart, extractor, "paper", relevance=True)
    sources, _ = tiny.batches(model, [{"document": LONG}])
    generation = Decoding(num_beams=1, max_target_length=10).applied_to(model)
    [actions] = generate(model, model.encode(sources), [LONG], generation)
    previous = torch.tensor([model.opening + actions])
    for at, action in enumerate(actions, start=len(model.opening)):
        assert model.step(previous[:, :at], model.encode(sources), None)[0].argmax() == action


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_finished_rows_leave_the_batch_and_change_no_other(models, extractor, family, monkeypatch):
    model, sizes = tiny.with_head(models[family], extractor), []
    texts, lengths, step = [SHORT, LONG, "no names", *tiny.NAMES[:2]], [2, 9, 4, 7, 4], model.step
    monkeypatch.setattr(
        model, "step", lambda ids, *rest, count: sizes.append(len(ids)) or step(ids, *rest, count=count)
    )

    def written(texts, lengths):
        def ending(ids, scores):
            due = torch.tensor(lengths) == ids.shape[1] - len(model.opening) + 1
            scores[:, model.vocabulary.end_id] = torch.where(due, 100.0, -torch.inf)
            return scores

        memory = model.encode(tiny.batches(model, [{"document": text} for text in texts])[0])
        return generate(model, memory, texts, Decoding(num_beams=1, max_target_length=12).applied_to(model), [ending])

    together = written(texts, lengths)
    assert list(map(len, together)) == lengths
    assert sizes[-9:] == [5, 5, 5, 5, 2, 2, 2, 1, 1]
    assert together == [written([text], [length])[0] for text, length in zip(texts, lengths, strict=True)]


def test_sampling_varies_and_follows_the_seed(summarizer):
    def draw(seed):
        torch.manual_seed(seed)
        return summarizer([SHORT] * 6, do_sample=True, temperature=3.0)

    assert draw(0) == draw(0) != draw(1)
    assert len(set(draw(0))) > 1


def test_a_summary_that_the_limit_cuts_off_is_reported(summarizer, caplog):
    assert not summarizer(tiny.pairs()[0]["document"]).truncated
    assert summarizer(tiny.pairs()[0]["document"], max_target_length=3).truncated
    assert "1 of 1 summaries stop unfinished at max_target_length 3" in caplog.text


def test_runs_in_bfloat16(trained):
    row = tiny.pairs()[0]
    assert Summarizer.from_pretrained(trained, dtype="bfloat16")(row["document"]) == row["summary"]


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([SHORT, " "], {}, r"texts\[1\] is ' '"),
        ([None], {}, r"texts\[0\] is None"),
        (SHORT, {"num_beams": 0}, "num_beams is 0"),
        (SHORT, {"max_target_length": 999}, "above the model's limit"),
        (SHORT, {"temperature": 0.5}, "only act on sampling"),
        (SHORT, {"min_target_length": 99}, "above max_target_length"),
    ],
)
def test_bad_input_is_named(summarizer, texts, options, message):
    with pytest.raises(ErosError, match=message):
        summarizer(texts, **options)
