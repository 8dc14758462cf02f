"""Finds sentences, entities and values in text. This package is internal: import from `eros`."""
