"""The compiled environments that come with upslope."""
