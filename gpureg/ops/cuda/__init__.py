"""Fused ops for CuPy arrays, as `cupyx.jit` kernels."""
