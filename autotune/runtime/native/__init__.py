"""The generated half of the run time: the entry point and the thread pool, each compiled once."""
