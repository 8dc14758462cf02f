"""On CUDA, transformers downloads native code for any model whose `use_kernels` is on."""

import pytest
import tiny
from transformers import AutoModelForSeq2SeqLM, AutoModelForTokenClassification, PreTrainedModel

from eros import ExtractorConfig, ExtractorTrainer, Summarizer
from eros_extraction.loader import load_extractor


@pytest.fixture
def switched_on(monkeypatch):
    """The models that were asked to use kernels."""
    models, original = [], PreTrainedModel.set_use_kernels

    def spy(self, use_kernels, *arguments, **more):
        models.extend([type(self).__name__] * bool(use_kernels))
        return original(self, use_kernels, *arguments, **more)

    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", spy)
    return models


@pytest.mark.parametrize("use_kernels", [False, True])
def test_no_loaded_model_uses_kernels_unless_asked(sft, trained, tmp_path, switched_on, use_kernels):
    encoder = tiny.save_encoder(tmp_path / "encoder")
    AutoModelForTokenClassification.from_pretrained(encoder, use_kernels=False).save_pretrained(encoder)
    options = {"output_dir": tmp_path / "eepd", "max_steps": 1, "use_cpu": True, "use_kernels": use_kernels}
    args = ExtractorConfig(model_name_or_path=encoder, **options)
    for load in (
        lambda: sft(use_kernels=use_kernels).train(),
        lambda: ExtractorTrainer(args=args, train_dataset=tiny.labeled(6)).train(),
        lambda: Summarizer.from_pretrained(trained, use_kernels=use_kernels),
        lambda: load_extractor(f"hf:{encoder}", use_kernels=use_kernels),
        lambda: load_extractor(f"eepd:{tmp_path / 'eepd'}", use_kernels=use_kernels),
    ):
        switched_on.clear()
        load()
        assert bool(switched_on) == use_kernels


def test_a_model_that_is_handed_in_has_them_switched_off(sft, bart):
    model = AutoModelForSeq2SeqLM.from_pretrained(bart, use_kernels=True)
    assert model.use_kernels
    sft(model=model).train()
    assert not model.use_kernels
