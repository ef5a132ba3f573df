"""False positives in the FiftyOne App, and the tags that come back from it."""
