"""What can go wrong on a GPU."""

from __future__ import annotations


class GPUError(Exception):
    """Any failure of the GPU, of its libraries or of their use. `help` names a remedy."""

    def __init__(self, message: str, help: str | None = None) -> None:
        super().__init__(f"{message}; {help}" if help else message)
        self.message = message
        self.help = help


class GPUUnavailable(GPUError):
    """There is no usable card, driver or library."""


class OutOfDeviceMemory(GPUError):
    """A request does not fit, although all that could go has gone."""


class UseAfterFree(GPUError):
    """Memory or an object was used, or freed again, after it was freed or closed."""


class LibraryError(GPUError):
    """A call of the driver or of a library gave a status other than success."""

    def __init__(self, function: str, status: int, detail: str) -> None:
        super().__init__(f"{function} failed with status {status}: {detail}")
        self.function = function
        self.status = status


class NotSupported(LibraryError):
    """The library refuses this problem with this algorithm. Another one may serve."""


class NotCapturable(GPUError):
    """Work that a graph cannot hold. The message completes "it runs as instructions because"."""
