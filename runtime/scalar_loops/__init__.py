"""Hot loops over numbers, single cells and small matrices, as machine code."""
