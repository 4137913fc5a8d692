"""Training, evaluation, promotion and the champions."""
