"""How JAX is used: compiled programs and their caches, the device, and random streams."""
