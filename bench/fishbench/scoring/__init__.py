"""From stored detections to scores. Nothing here needs a deep-learning library."""
