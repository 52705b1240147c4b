"""The CPU templates: explicit vector code, cut into tasks for a thread pool."""
