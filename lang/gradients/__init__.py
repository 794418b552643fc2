"""`grad`: reverse-mode differentiation, as a transformation of the IR.

From the outside in: `expansion` replaces each `Grad` of a function, `requests` answers one,
`functions` opens the calls on its path, `reversal` writes the backward pass, and `builtin_calls`
that of one builtin, from the rule in its record (`rules`).
"""
