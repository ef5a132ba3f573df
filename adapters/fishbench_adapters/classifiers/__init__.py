"""The image classifiers: a table, and the networks behind it."""
