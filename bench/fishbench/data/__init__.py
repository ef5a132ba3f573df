"""The `bench data` commands."""
