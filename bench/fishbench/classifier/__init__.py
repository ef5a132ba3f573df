"""The classifier track: raw or enhanced underwater image."""
