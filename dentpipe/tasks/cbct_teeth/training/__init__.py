"""Training data and training of the CBCT tooth model."""
