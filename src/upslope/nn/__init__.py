"""Layers, networks, their optimiser, and distributions of actions."""
