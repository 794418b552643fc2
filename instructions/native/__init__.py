"""CPU kernels that are written in a subset of Python, and compiled by LLVM where that pays.

`language` says what a kernel may contain, `functions` how it is called, and `policy` when.
"""
