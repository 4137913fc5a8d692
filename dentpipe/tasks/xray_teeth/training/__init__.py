"""Training data and training of the X-ray tooth model."""
