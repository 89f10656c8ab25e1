"""What every package uses: arrays of either library, checks of settings, and the machine's limits."""
