"""`autotune report`: what a log says of each workload, as one HTML page."""
