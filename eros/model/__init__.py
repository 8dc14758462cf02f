"""SpanCopy on a pretrained encoder-decoder."""

MODEL_TYPE = "only eros loads this model, and eros export makes a plain one"
"""That of a folder which only eros loads whole. transformers quotes it in its error, where it is not registered."""
