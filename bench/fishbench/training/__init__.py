"""The one engine: data pipeline, training loop and predictor."""
