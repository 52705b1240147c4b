"""The CUDA templates."""
