"""Holds all that is particular to a family of pretrained models, behind the interface in `base`."""
