"""Ops on rows that are spread over workers.

Each has every shard run an op of its own device on its own rows, and adds up the exact answers.
Arrays with an entry for each node are NumPy arrays of the process that drives the fit.
"""
