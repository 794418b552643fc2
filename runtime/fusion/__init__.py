"""Runs regions of fusible calls by plans that are made for the shapes that they meet."""
