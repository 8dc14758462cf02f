"""Chat models are trained by TRL's trainers, within the data, validation, logs and checkpoints of eros's."""
