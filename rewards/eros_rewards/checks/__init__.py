"""Checks one summary. Decoding acts on the checks' findings, and rewards and metrics take their scores."""
