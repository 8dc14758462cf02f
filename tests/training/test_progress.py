from eros.training import records


def test_the_bar_begins_after_the_first_validation(sft, monkeypatch):
    events = []
    bar = records.progress_bar
    monkeypatch.setattr(records, "progress_bar", lambda *given, **more: events.append("bar") or bar(*given, **more))

    def compute_metrics(predictions):
        events.append("validation")
        return {}

    trainer = sft(validation=[{"document": "Acme won.", "summary": "Acme won."}], max_steps=2, eval_on_start=True)
    trainer.compute_metrics = compute_metrics
    trainer.train()
    assert events[:2] == ["validation", "bar"] and events.count("bar") == 1
