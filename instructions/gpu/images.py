"""Convolution, pooling, resizing, bias, batch normalisation, activations and softmax."""

from __future__ import annotations

from typing import Any

from ...gpu.array import DeviceArray
from ...gpu.context import GPUContext
from ...gpu.images import channels, pooling
from ...gpu.images.activation import ActivationAlgorithm
from ...gpu.images.fastest_convolution import FastestConvolution
from ...gpu.images.resizing import ResizeAlgorithm
from ...gpu.images.softmax import softmax as softmax_rows
from ...gpu.images.specs import ConvolutionSpec, PoolingSpec, ResizeSpec
from ..builtins.activations import activation, activation_backward, softmax
from ..builtins.channels import (
    batch_norm2d,
    batch_norm2d_backward,
    bias_add,
    bias_multiply,
    is_training,
)
from ..builtins.convolution import conv2d, conv2d_backward_data, conv2d_backward_filter
from ..builtins.pooling import avg_pool, avg_pool_backward, max_pool, max_pool_backward
from ..builtins.resizing import interpolate, interpolate_backward
from ..images.layout import checked
from ..registry import Kernel
from .calling import traits


def _convolution_work(first: object, second: object, *geometry: Any) -> float:
    return checked(ConvolutionSpec, *geometry).multiplications


def _convolution(direction: str) -> Kernel:
    @traits(work=_convolution_work)
    def kernel(gpu: GPUContext, first: DeviceArray, second: DeviceArray, *geometry: Any) -> Any:
        problem = checked(ConvolutionSpec, *geometry), direction
        return gpu.plans.get(problem, lambda: FastestConvolution(gpu, *problem)).run(first, second)

    return kernel


conv2d.gpu(_convolution("forward"))
conv2d_backward_data.gpu(_convolution("backward_data"))
conv2d_backward_filter.gpu(_convolution("backward_filter"))


@max_pool.gpu
def _max_pool(gpu: GPUContext, X: DeviceArray, *geometry: Any) -> DeviceArray:
    return pooling.forward(gpu, checked(PoolingSpec, "max", *geometry), X)


@avg_pool.gpu
def _avg_pool(gpu: GPUContext, X: DeviceArray, *geometry: Any) -> DeviceArray:
    return pooling.forward(gpu, checked(PoolingSpec, "avg", *geometry), X)


@max_pool_backward.gpu
def _max_pool_backward(
    gpu: GPUContext, X: DeviceArray, dout: DeviceArray, *geometry: Any
) -> DeviceArray:
    return pooling.max_backward(gpu, checked(PoolingSpec, "max", *geometry), X, dout)


@avg_pool_backward.gpu
@traits(as_is=("X",))
def _avg_pool_backward(
    gpu: GPUContext, X: object, dout: DeviceArray, *geometry: Any
) -> DeviceArray:
    return pooling.avg_backward(gpu, checked(PoolingSpec, "avg", *geometry), dout)


def _resizer(gpu: GPUContext, geometry: tuple[Any, ...]) -> ResizeAlgorithm:
    spec = checked(ResizeSpec, *geometry)
    return gpu.plans.get(spec, lambda: ResizeAlgorithm(gpu, spec))


@interpolate.gpu
def _interpolate(gpu: GPUContext, X: DeviceArray, *geometry: Any) -> DeviceArray:
    return _resizer(gpu, geometry).forward(X)


@interpolate_backward.gpu
def _interpolate_backward(gpu: GPUContext, dY: DeviceArray, *geometry: Any) -> DeviceArray:
    return _resizer(gpu, geometry).backward(dY)


@bias_add.gpu
def _bias_add(gpu: GPUContext, X: DeviceArray, b: DeviceArray) -> DeviceArray:
    return channels.bias(gpu, X, b, multiplies=False)


@bias_multiply.gpu
def _bias_multiply(gpu: GPUContext, X: DeviceArray, b: DeviceArray) -> DeviceArray:
    return channels.bias(gpu, X, b, multiplies=True)


@batch_norm2d.gpu
def _batch_norm2d(
    gpu: GPUContext,
    X: DeviceArray,
    gamma: DeviceArray,
    beta: DeviceArray,
    run_mean: DeviceArray,
    run_var: DeviceArray,
    mode: str,
    eps: float,
    mu: float,
) -> Any:
    if not X.size:
        return NotImplemented
    return channels.batch_norm(gpu, X, gamma, beta, (run_mean, run_var), is_training(mode), eps, mu)


@batch_norm2d_backward.gpu
def _batch_norm2d_backward(
    gpu: GPUContext,
    X: DeviceArray,
    dout: DeviceArray,
    gamma: DeviceArray,
    eps: float,
    mean: DeviceArray,
    inv_sd: DeviceArray,
) -> Any:
    if not X.size:
        return NotImplemented
    return channels.batch_norm_backward(gpu, X, dout, gamma, mean, inv_sd)


def _activator(gpu: GPUContext, mode: str, coef: float | None) -> ActivationAlgorithm:
    key = ActivationAlgorithm, mode, coef
    return gpu.plans.get(key, lambda: ActivationAlgorithm(gpu, mode, coef))


@activation.gpu
def _activation(gpu: GPUContext, X: DeviceArray, mode: str, coef: float | None) -> DeviceArray:
    return _activator(gpu, mode, coef).forward(X)


@activation_backward.gpu
def _activation_backward(
    gpu: GPUContext, X: DeviceArray, dY: DeviceArray, mode: str, coef: float | None
) -> DeviceArray:
    return _activator(gpu, mode, coef).backward(dY, x=X)


softmax.gpu(softmax_rows)
