"""Hot loops over numbers and single cells, as machine code."""
