"""One module per page. `build_context` returns the variables of the template with the same name."""
