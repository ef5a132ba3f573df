"""Rows, the leaderboard and what a person reads."""
