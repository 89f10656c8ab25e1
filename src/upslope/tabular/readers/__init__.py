"""An MDP's tables, from a CSV file or from one of Gymnasium's environments."""
