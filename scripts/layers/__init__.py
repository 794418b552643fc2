"""Layers of neural networks, sourced as `dmlrt/layers/NAME.dml`."""
