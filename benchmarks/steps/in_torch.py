"""A model's training in PyTorch: eager, captured by hand as a CUDA graph, and compiled."""

import statistics
import time

import numpy as np
import torch
from torch import nn

from .models import CLASSES, LAPS, RATE, Timing

# A step takes long enough without a graph.
_MOST_STEPS_UNCAPTURED = 10


class LastOutput(nn.LSTM):
    def forward(self, X):
        return super().forward(X.view(len(X), -1, self.input_size))[1][0][0]


def network(model, given):
    """The module, and the first values of its parameters in their order."""
    if model.family == "lstm":
        _, inputs, hidden = model.sizes
        ifgo = np.arange(4 * hidden).reshape(4, hidden)[[0, 1, 3, 2]].ravel()
        W, b = given["W"][:, ifgo], given["b"][0, ifgo]
        lstm = LastOutput(inputs, hidden, batch_first=True)
        lstm.bias_hh_l0.requires_grad_(False)  # DML's LSTM has one bias
        values = [W[:inputs].T, W[inputs:].T, b, 0 * b, given["U"].T, given["a"]]
        return nn.Sequential(lstm, nn.Linear(hidden, CLASSES)), values
    layers, values = [], []
    if model.family == "lenet":
        layers.append(nn.Unflatten(1, (1, 28, 28)))
        for k, channels in ((1, (1, 32)), (2, (32, 64))):
            layers += [nn.Conv2d(*channels, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
            values += [given[f"F{k}"], given[f"c{k}"]]
        layers.append(nn.Flatten())
    for name in (name for name in given if name.startswith("W")):
        layers += [nn.Linear(*given[name].shape), nn.ReLU()]
        values += [given[name].T, given[name.replace("W", "b")]]
    return nn.Sequential(*layers[:-1]), values


class Training:
    def __init__(self, model, given, precision, mode):
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = precision == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        dtype = torch.float64 if precision == "double" else torch.float32
        #: What earlier runs have left, such as cuBLAS's workspace for each of their streams.
        self.bytes_before = torch.cuda.memory_allocated()
        self.model, self.mode, self.narrow = model, mode, precision == "bf16"
        self.net, self.first_values = network(model, given)
        self.net.to("cuda", dtype)
        trained = [each for each in self.net.parameters() if each.requires_grad]
        self.adam = torch.optim.Adam(trained, lr=RATE, fused=True, capturable=mode == "captured")
        self.X = torch.from_numpy(given["X"]).to("cuda", dtype).split(model.batch)
        self.labels = torch.from_numpy(given["Y"].argmax(axis=1)).cuda().split(model.batch)
        self.total = torch.zeros((), dtype=dtype, device="cuda")
        if mode == "compiled":
            self.loss = torch.compile(self.loss, mode="reduce-overhead")
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side if mode == "captured" else None):
            for _ in range(3):
                self.step(self.X[0], self.labels[0])
        torch.cuda.synchronize()
        if mode == "captured":
            self.capture()

    def loss(self, X, labels):
        with torch.autocast("cuda", torch.bfloat16, enabled=self.narrow, cache_enabled=False):
            return nn.functional.cross_entropy(self.net(X), labels)

    def step(self, X, labels):
        self.adam.zero_grad()
        loss = self.loss(X, labels)
        loss.backward()
        self.adam.step()
        self.total += loss.detach()

    def capture(self):
        graph, batch = torch.cuda.CUDAGraph(), (self.X[0].clone(), self.labels[0].clone())
        with torch.cuda.graph(graph):
            self.step(*batch)

        def replay(X, labels):
            batch[0].copy_(X)
            batch[1].copy_(labels)
            graph.replay()

        self.step = replay

    def timed(self):
        """From the first weights. The peak is of tensors alone, without what PyTorch keeps."""
        for parameter, value in zip(self.net.parameters(), self.first_values, strict=True):
            parameter.detach().copy_(torch.from_numpy(value).reshape(parameter.shape))
        for state in self.adam.state.values():
            for tensor in state.values():
                tensor.zero_()
        torch.cuda.reset_peak_memory_stats()
        steps, seconds, losses = self.model.steps, [], []
        steps = steps if self.mode == "captured" else min(steps, _MOST_STEPS_UNCAPTURED)
        for first in range(0, LAPS * steps, steps):
            self.total.zero_()
            start = time.perf_counter()
            for step in range(first, first + steps):
                self.step(self.X[step % len(self.X)], self.labels[step % len(self.X)])
            losses.append(self.total.item() / steps)
            seconds.append((time.perf_counter() - start) / steps)
        peak = torch.cuda.max_memory_allocated() - self.bytes_before
        return Timing(statistics.median(seconds[1:]), losses[0], peak)
