"""Using a finished run: predicting on new footage, and exporting."""
