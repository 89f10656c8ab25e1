"""Where a run's settings come from, and which are in force."""
