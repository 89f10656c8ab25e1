"""A run's checkpoint and folder."""
