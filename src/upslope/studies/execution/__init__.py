"""Where a study's runs are made: a pool of processes, or Ray."""
