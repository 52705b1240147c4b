"""From a plan to running code: dispatch, the kernel cache, threads and devices."""
