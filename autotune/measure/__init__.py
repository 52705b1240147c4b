"""Compile, check and time candidates in a child process, which may crash without harm."""
