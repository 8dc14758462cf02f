"""Checks of one summary. Decoding acts on their findings; rewards and metrics take their scores."""
