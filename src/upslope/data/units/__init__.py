"""Running statistics that make agents indifferent to a plant's units."""
