"""Files: the format, the stored names of things, and migrations from earlier formats."""
