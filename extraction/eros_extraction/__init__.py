"""Text to entity spans. Internal: import from `eros`."""
