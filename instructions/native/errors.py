"""How making native code can fail."""


class Unavailable(Exception):
    """Native code cannot be made or run here. From then on, `Policy.pays` says no."""


class CompileError(Exception):
    """A native function is outside the language, which is a fault of dmlrt and not of a script."""
