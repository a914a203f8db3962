"""Cross-validating several models on the same folds."""
