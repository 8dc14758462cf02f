"""Chat models are trained by subclasses of TRL's trainers, on eros's data, rewards, validation and checkpoints."""
