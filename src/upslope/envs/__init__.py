"""Environments: the compiled interface, the built-in ones, loading by name, adapters and vector environments."""
