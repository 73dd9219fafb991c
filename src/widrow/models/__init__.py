"""Models: all that is not the mathematics. Columns, labels, scores and saving."""
