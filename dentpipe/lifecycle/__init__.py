"""Training, evaluation, promotion, rollback and pruning of model versions."""
