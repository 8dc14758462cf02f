"""Build the default checker's data, pack its adapter, and score it."""
