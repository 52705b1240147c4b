"""From a call to its workloads: tracing, differentiating and planning."""
