"""What connects an agent to its environments: one driver for Python ones, and one for compiled ones."""
