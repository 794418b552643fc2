"""The driver and NVRTC. A kernel's "machine code" is its text."""

import ctypes

from .emulator import HostKernel
from .machine import host_bytes

CONTEXT = 0xC0
# Two processors keep grids small, so that small tests run their loops more than once.
ATTRIBUTES = {16: 2, 75: 9, 76: 0, 97: 227 * 1024}
ARCHITECTURES = [75, 80, 86, 89, 90, 100, 120]


def cuInit(machine, flags):
    assert flags == 0


def cuDriverGetVersion(machine, out):
    out.value = 13000


def cuGetErrorString(machine, status, out):
    out.value = b"an injected failure"


def cuDeviceGetCount(machine, out):
    out.value = 1


def cuDeviceGet(machine, out, index):
    out.value = index


def cuDeviceGetName(machine, out, size, device):
    out.value = b"Fake GPU"


def cuDeviceGetAttribute(machine, out, attribute, device):
    out.value = ATTRIBUTES[attribute]


def cuDevicePrimaryCtxRetain(machine, out, device):
    out.value = CONTEXT


def cuCtxGetCurrent(machine, out):
    out.value = machine.current_context


def cuCtxSetCurrent(machine, context):
    machine.current_context = context


def cuStreamCreate(machine, out, flags):
    machine.create("stream", out)


def cuStreamDestroy_v2(machine, stream):
    machine.destroy(stream, "stream")


def cuStreamSynchronize(machine, stream):
    machine.get(stream, "stream")


def cuEventCreate(machine, out, flags):
    machine.create("event", out)


def cuEventDestroy_v2(machine, event):
    machine.destroy(event, "event")


def cuEventRecord(machine, event, stream):
    machine.get(event, "event").time = machine.calls.total()


def cuEventElapsedTime(machine, out, start, end):
    """Each call takes a millisecond."""
    out.value = machine.get(end, "event").time - machine.get(start, "event").time


def cuMemGetInfo_v2(machine, free, total):
    free.value, total.value = machine.capacity - machine.used, machine.capacity


def cuMemAlloc_v2(machine, out, size):
    assert size > 0
    assert machine.current_context == CONTEXT
    if machine.used + size > machine.capacity:
        return 2
    out.value = machine.allocate(size)
    return 0


def cuMemFree_v2(machine, address):
    machine.free(address)


def cuMemcpyHtoDAsync_v2(machine, target, host, size, stream):
    machine.get(stream, "stream")
    machine.array(target, size, "u1")[:] = host_bytes(host, size)


def cuMemcpyDtoHAsync_v2(machine, host, source, size, stream):
    machine.get(stream, "stream")
    host_bytes(host, size)[:] = machine.array(source, size, "u1")


def cuMemcpyDtoDAsync_v2(machine, target, source, size, stream):
    machine.get(stream, "stream")
    machine.array(target, size, "u1")[:] = machine.array(source, size, "u1")


def cuMemsetD8Async(machine, target, value, size, stream):
    machine.get(stream, "stream")
    machine.array(target, size, "u1")[:] = value


def cuModuleLoadData(machine, out, binary):
    machine.create("module", out, source=binary.decode())


def cuModuleUnload(machine, module):
    machine.destroy(module, "module")


def cuModuleGetFunction(machine, out, module, name):
    loaded = machine.get(module, "module")
    loaded.kernel = HostKernel(loaded.source, name.decode())
    out.value = module


def cuLaunchKernelEx(machine, config, function, parameters, extra):
    *sizes, shared = (ctypes.c_uint * 7).from_address(config)
    machine.get(ctypes.c_void_p.from_address(config + 32), "stream")
    most_shared = getattr(machine.get(function, "module"), "most_shared", 48 * 1024)
    if min(sizes) < 1 or max(sizes[1:3]) > 65535 or shared > most_shared:
        return 1
    if sizes[3] * sizes[4] * sizes[5] > 1024:
        return 1
    kernel = machine.get(function, "module").kernel
    machine.launches[kernel.name] += 1
    kernel.run(ctypes.c_void_p(config), ctypes.c_void_p(parameters))
    return 0


def nvrtcVersion(machine, major, minor):
    major.value = minor.value = 0


def nvrtcGetNumSupportedArchs(machine, out):
    out.value = len(ARCHITECTURES)


def nvrtcGetSupportedArchs(machine, out):
    out[:] = ARCHITECTURES


def nvrtcGetErrorString(machine, status):
    return b"an injected failure"


def nvrtcCreateProgram(machine, out, source, name, count, headers, names):
    machine.create("program", out, source=source)


def nvrtcDestroyProgram(machine, program):
    machine.destroy(program, "program")


def nvrtcCompileProgram(machine, program, count, options):
    machine.get(program, "program")


def nvrtcGetProgramLogSize(machine, program, out):
    out.value = 1


def nvrtcGetProgramLog(machine, program, out):
    out.value = b""


def nvrtcGetCUBINSize(machine, program, out):
    out.value = len(machine.get(program, "program").source)


def nvrtcGetCUBIN(machine, program, out):
    out.raw = machine.get(program, "program").source
