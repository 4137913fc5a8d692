"""The CLI. Each command imports its heavy libraries only when it is called."""
