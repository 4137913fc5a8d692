"""Network building blocks, and the directory format of a model."""
