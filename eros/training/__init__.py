"""What both stages of training share; each has a package of its own below."""
