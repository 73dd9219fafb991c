"""From a table's columns to a learner's features."""
