class ModelError(ValueError):
    """A model or checkpoint that cannot be used. The message is one line: the cause and what to do."""
