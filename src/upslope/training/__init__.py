"""The run: its settings, its drivers, its scores and its folder."""
