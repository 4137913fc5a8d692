"""Import label files of the supported formats onto the grid of their scan."""
