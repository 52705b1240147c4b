"""From expressions to LLVM IR: the part that the CPU and CUDA templates share."""
