"""A user's table, as the numbers that a network takes."""
