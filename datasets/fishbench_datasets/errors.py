class DataError(ValueError):
    """Data that cannot be used. The message is one line: the file, the cause and what to do."""


class NoLabelsError(DataError):
    """A folder in which no reader finds its format."""
