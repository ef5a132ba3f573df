"""Many runs from one plan, here or on a Ray cluster."""
