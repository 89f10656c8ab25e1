"""The agents, one file a paper. `registry` lists them, and `base` says what each must provide."""
