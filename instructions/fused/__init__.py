"""The CPU's fused kernels: one pass over blocks of rows that stay in the cache."""
