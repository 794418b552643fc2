"""The GPU: its context, memory and algorithms. Nothing here knows of DML.

Importing this package touches no CUDA. Each public name is loaded at its first use.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .context import GPUContext
    from .errors import GPUError, GPUUnavailable, OutOfDeviceMemory
    from .images.activation import ActivationAlgorithm
    from .images.convolution import ConvolutionAlgorithm, CudnnConvolution, ImplicitConvolution
    from .images.fastest_convolution import FastestConvolution
    from .images.resizing import ResizeAlgorithm
    from .images.specs import ConvolutionSpec, ResizeSpec
    from .images.tensor_convolution import TensorConvolution
    from .memory import MemoryFigures
    from .rnn.algorithm import CudnnRnn, PersistentRnn, RnnAlgorithm, StepwiseRnn
    from .rnn.spec import RnnSpec
    from .settings import GPUSettings

__all__ = [
    "ActivationAlgorithm",
    "ConvolutionAlgorithm",
    "ConvolutionSpec",
    "CudnnConvolution",
    "CudnnRnn",
    "FastestConvolution",
    "GPUContext",
    "GPUError",
    "GPUSettings",
    "GPUUnavailable",
    "ImplicitConvolution",
    "MemoryFigures",
    "OutOfDeviceMemory",
    "PersistentRnn",
    "ResizeAlgorithm",
    "ResizeSpec",
    "RnnAlgorithm",
    "RnnSpec",
    "StepwiseRnn",
    "TensorConvolution",
]
_MODULES = {
    "ActivationAlgorithm": "images.activation",
    "ConvolutionAlgorithm": "images.convolution",
    "ConvolutionSpec": "images.specs",
    "CudnnConvolution": "images.convolution",
    "CudnnRnn": "rnn.algorithm",
    "FastestConvolution": "images.fastest_convolution",
    "GPUContext": "context",
    "GPUError": "errors",
    "GPUSettings": "settings",
    "GPUUnavailable": "errors",
    "ImplicitConvolution": "images.convolution",
    "MemoryFigures": "memory",
    "OutOfDeviceMemory": "errors",
    "PersistentRnn": "rnn.algorithm",
    "ResizeAlgorithm": "images.resizing",
    "ResizeSpec": "images.specs",
    "RnnAlgorithm": "rnn.algorithm",
    "RnnSpec": "rnn.spec",
    "StepwiseRnn": "rnn.algorithm",
    "TensorConvolution": "images.tensor_convolution",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)

    def __dir__():
        return __all__
