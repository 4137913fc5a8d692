"""Image arrays with their geometry, and readers and writers for their file formats."""
