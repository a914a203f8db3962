"""Checks of the CUDA path that need no GPU."""
