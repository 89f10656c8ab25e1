"""Experience: transitions, replay and returns."""
