"""All that a new agent needs, in one place."""
