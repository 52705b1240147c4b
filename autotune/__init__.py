"""Tuned softmax and broadcast kernels."""
