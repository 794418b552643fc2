"""With a GPU open: which device runs each call, and how its matrices get there."""
