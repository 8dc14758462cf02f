"""From summaries to metrics."""
