"""Runs: their settings, their folders and the steps that fill them."""
