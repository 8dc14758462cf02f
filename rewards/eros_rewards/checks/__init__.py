"""Checks one summary. Decoding, rewards and metrics share these checks."""
