"""Summaries to numbers. Internal: import from `eros`."""
