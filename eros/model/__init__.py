"""SpanCopy on a pretrained encoder-decoder."""

MODEL_TYPE = "needs_import_eros"
"""That of a folder which only eros loads whole. transformers quotes it in its error, where it is not registered."""
