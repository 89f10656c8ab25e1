"""MDPs from CSV files and from Gymnasium's tables."""
