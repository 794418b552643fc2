"""`grad`: reverse-mode differentiation, as a transformation of the IR."""
