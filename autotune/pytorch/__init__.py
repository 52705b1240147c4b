"""PyTorch's tensors, autograd and compiler. Nothing imports this package until it meets a tensor."""
