"""A study's folder, and what must stay the same for it to continue."""
