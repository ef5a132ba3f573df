"""The table of models, and one adapter per detector family. Only the adapters import a deep-learning library."""
