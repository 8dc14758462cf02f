"""The `eros` command."""
