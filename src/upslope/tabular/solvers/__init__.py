"""Dynamic programming, with a proof of each answer's accuracy."""
