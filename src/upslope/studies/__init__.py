"""Many runs at once: comparing, tuning, and seeds side by side."""
