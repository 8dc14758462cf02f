"""Checks summaries, and computes their rewards. This package is internal: import from `eros`."""
