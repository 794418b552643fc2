"""Stream capture, and graphs that run their nodes in the least friendly order that is allowed."""

import copy
import ctypes
import random
import re
from types import SimpleNamespace

# Work on the stream, and what CUDA refuses while that is captured. An upload could be captured, but
# would read the host's memory at each launch, which we never mean.
QUEUED = re.compile(
    "cuLaunchKernel|cuMemcpyDtoD|cuMemset|cublas.*Gemm|cudnn(?!Get).*(For|Back)ward"
)
REFUSED = re.compile(
    "cuStreamSynchronize|cuMemFree|cuMemcpy(HtoD|DtoH)|cuEvent(Record|Elapsed)|cuGraphLaunch"
    "|cuStreamBeginCapture|cudnnFind|cudnnSetDropout|cu(blas|dnn)Create(_v2)?$"
)
UNSUPPORTED, INVALIDATED = 900, 901
CONFIG_BYTES = 56


class Capture:
    def __init__(self, machine):
        self.machine = machine
        self.nodes = []
        self.last = []
        self.is_valid = True

    def take(self, name, body, arguments):
        if REFUSED.match(name):
            self.is_valid = False
            return UNSUPPORTED
        if not QUEUED.match(name):
            return body(self.machine, *arguments)
        if not self.is_valid:
            return INVALIDATED
        if "Gemm" in name:
            workspace = self.machine.get(arguments[0], "cublas").workspace
            assert workspace is not None, "products in a graph would share cuBLAS's workspace"
        self.nodes.append(Node(self.machine, name, body, arguments, self.last))
        self.last = [len(self.nodes)]
        return 0


class Node:
    """A call with its arguments and descriptors as they were, and the memory that it points to."""

    def __init__(self, machine, name, body, arguments, after):
        self.name, self.body, self.after = name, body, set(after)
        self.arguments = [
            type(each).from_buffer_copy(each) if hasattr(each, "_b_base_") else each
            for each in arguments
        ]
        numbers = [each for each in arguments if type(each) is int]
        if name == "cuLaunchKernelEx":
            numbers = self._copy_launch(*arguments[:3])
        self.objects = None
        if name.startswith("cudnn"):
            self.objects = {handle: copy.copy(made) for handle, made in machine.objects.items()}
        self.memory = [(at, machine.allocation_at(at)) for at in numbers]

    def _copy_launch(self, config, function, pointers):
        """The parameters lie right before their pointers, eight bytes each."""
        first = ctypes.c_uint64.from_address(pointers).value
        words = ctypes.c_uint64 * ((pointers - first) // 8)
        values = words(*words.from_address(first))
        table = words(
            *range(ctypes.addressof(values), ctypes.addressof(values) + pointers - first, 8)
        )
        self.kept = (
            ctypes.create_string_buffer(ctypes.string_at(config, CONFIG_BYTES)),
            values,
            table,
        )
        self.arguments[:3] = ctypes.addressof(self.kept[0]), function, ctypes.addressof(table)
        return list(values)

    def run(self, machine):
        for at, cells in self.memory:
            assert cells is None or machine.allocation_at(at) is cells, "a graph uses freed memory"
        objects, machine.objects = machine.objects, self.objects or machine.objects
        try:
            assert not self.body(machine, *self.arguments)
        finally:
            machine.objects = objects


def cuStreamBeginCapture_v2(machine, stream, mode):
    machine.get(stream, "stream")
    machine.capture = Capture(machine)


def cuStreamEndCapture(machine, stream, out):
    capture, machine.capture = machine.capture, None
    if not capture.is_valid:
        return INVALIDATED
    return machine.create("graph", out, nodes=capture.nodes)


def cuStreamGetCaptureInfo_v3(machine, stream, status, number, graph, nodes, edges, count):
    capture = machine.capture
    status.value = 0 if capture is None else 1 if capture.is_valid else 2
    if status.value == 1:
        capture.listed = (ctypes.c_uint64 * len(capture.last))(*capture.last)
        nodes.value, count.value = ctypes.addressof(capture.listed), len(capture.last)


def cuStreamUpdateCaptureDependencies_v2(machine, stream, nodes, edges, count, flags):
    assert flags == 1 and len(set(nodes or ())) == count
    machine.capture.last = list(nodes or ())


def cuGraphInstantiateWithFlags(machine, out, graph, flags):
    nodes = machine.get(graph, "graph").nodes
    machine.create("executable graph", out, nodes=nodes, chance=random.Random(0), launches=0)
    machine.last_graph = SimpleNamespace(nodes=nodes)


def cuGraphLaunch(machine, executable, stream):
    """By turns, the latest of the nodes that are ready goes first, or any one of them."""
    machine.get(stream, "stream")
    graph = machine.get(executable, "executable graph")
    graph.launches += 1
    waiting, done = dict(enumerate(graph.nodes, 1)), set()
    while waiting:
        ready = [number for number, node in waiting.items() if node.after <= done]
        number = ready[-1] if graph.launches % 2 else graph.chance.choice(ready)
        waiting.pop(number).run(machine)
        done.add(number)


def cuGraphDestroy(machine, graph):
    machine.destroy(graph, "graph")


def cuGraphExecDestroy(machine, executable):
    machine.destroy(executable, "executable graph")
