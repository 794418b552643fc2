"""Fused groups on the GPU: CUDA text is written for each, and compiled when it first runs."""
