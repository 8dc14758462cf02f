"""Holds the layers that eros adds on top of a backbone's hidden states."""
