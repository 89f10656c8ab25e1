"""The run, its drivers, evaluation, checkpoints and recipes."""
