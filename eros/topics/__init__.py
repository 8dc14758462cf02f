"""What a whole document says on each of some topics, in its own words."""
