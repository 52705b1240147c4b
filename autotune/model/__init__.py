"""The cost model at work on our kernels: its training data, its files, and what it predicts."""
