"""Quotes what a document says on each of some topics."""
