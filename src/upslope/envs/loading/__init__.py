"""From a name, a file or a factory to an environment."""
