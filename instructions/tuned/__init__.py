"""Compiled forms of the builtins that NumPy and SciPy run slowly.

Each function here takes the session first. It gives None unless the session's policy finds that
its kernel pays, and the caller then goes on to the reference code. Times are in nanoseconds.
"""
