"""Recurrent networks: `algorithm` is the way in, and `choice` picks a `Network` for it.

That is cuDNN's (`cudnn_*`), or our own (`layered`), whose steps are `persistent` or `stepwise`.
"""
