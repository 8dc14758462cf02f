"""Training an EEPD extractor."""
