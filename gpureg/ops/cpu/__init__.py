"""Fused ops for NumPy arrays, as Numba kernels."""
