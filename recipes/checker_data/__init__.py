"""Makes the default checker's training rows, packs its adapter, and scores it."""
