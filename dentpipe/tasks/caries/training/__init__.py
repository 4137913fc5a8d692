"""Training data and training of the caries model."""
