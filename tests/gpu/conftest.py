import sys

#: The emulator knows the layout of Linux's ucontext_t.
collect_ignore = [] if sys.platform == "linux" else ["test_emulator.py", "test_kernels.py"]
