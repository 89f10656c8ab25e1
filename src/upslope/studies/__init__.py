"""Many runs at once, and the experiments built on them."""
