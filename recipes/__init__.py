"""Code that only the recipes of the pretrained models use."""
