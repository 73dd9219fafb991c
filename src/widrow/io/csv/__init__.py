"""Delimited text: `sniff` finds the dialect, `tokenize` splits, and `parse` makes blocks."""
