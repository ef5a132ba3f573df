"""Labelled datasets and fish-free image sources: reading, splitting and fetching them."""
