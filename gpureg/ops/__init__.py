"""Batched primitives: the only layer that knows which device an array is on."""
