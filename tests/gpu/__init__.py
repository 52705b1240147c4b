"""The CUDA templates, tested with no GPU."""
