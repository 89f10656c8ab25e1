"""The contract that every agent must meet."""
