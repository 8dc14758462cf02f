"""Stage one: supervised fine-tuning with the entity penalty."""
