"""Export results in the formats that clinical viewers read."""
