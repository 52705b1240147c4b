"""Feature matrices in, scores out."""
