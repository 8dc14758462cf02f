"""SpanCopy on a pretrained encoder-decoder."""
