"""The whole job in miniature, on images drawn on the spot."""
