"""One module per annotation format. Each `read` fills a Collector and returns False if the format is not there."""
