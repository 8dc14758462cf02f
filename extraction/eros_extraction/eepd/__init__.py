"""Implements EEPD, the span-based entity extractor of the EROS paper."""
