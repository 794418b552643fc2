"""DML, the language of Apache SystemDS, on NumPy or a GPU.

    >>> import dmlrt, numpy
    >>> dmlrt.run("s = sum(X)", inputs={"X": numpy.ones((2, 3))}, outputs=["s"])
    {'s': 6.0}

What `__all__` names, here and in `dmlrt.gpu` and `dmlrt.sklearn`, is public.
All else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .version import __version__

if TYPE_CHECKING:
    from dmlrt.lang.errors import DMLError
    from dmlrt.runtime.config import Config
    from dmlrt.runtime.control import Cancelled, Control

    from .embedding import LoadedScript, PreparedScript, Runtime, run, run_file
    from .training.model import Model, load_model
    from .training.trainer import train

__all__ = [
    "Cancelled",
    "Config",
    "Control",
    "DMLError",
    "LoadedScript",
    "Model",
    "PreparedScript",
    "Runtime",
    "__version__",
    "load_model",
    "run",
    "run_file",
    "train",
]

# Each name is imported when it is first used.
_MODULES = {
    "Cancelled": ".runtime.control",
    "Config": ".runtime.config",
    "Control": ".runtime.control",
    "DMLError": ".lang.errors",
    "Model": ".training.model",
    "load_model": ".training.model",
    "train": ".training.trainer",
}


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext dmlrt` calls."""
    from . import notebook

    notebook.load_ipython_extension(shell)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'dmlrt' has no attribute '{name}'")
        found = getattr(import_module(_MODULES.get(name, ".embedding"), __name__), name)
        globals()[name] = found
        return found

    def __dir__() -> list[str]:
        return __all__
