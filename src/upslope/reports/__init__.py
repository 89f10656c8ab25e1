"""What a run shows: the progress bar, the learning curve, video, and numbers as text."""
