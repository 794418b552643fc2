"""Running a script with its loops in machine code, and on the reference path."""

import contextlib
import io

import numpy as np

import dmlrt


@contextlib.contextmanager
def prepared(script, inputs, outputs, **settings):
    """The script with its loops compiled at once, and without the optimiser."""
    with (
        dmlrt.Runtime(dmlrt.Config.from_dict(settings)) as native,
        dmlrt.Runtime(dmlrt.Config.from_dict({**settings, "optimize": False})) as plain,
    ):
        native._engine.native_mode = "at once"
        yield [runtime.prepare(script, inputs, outputs) for runtime in (native, plain)]


def outcome(script, inputs):
    try:
        with contextlib.redirect_stdout(io.StringIO()) as out:
            results = script(**inputs)
    except dmlrt.DMLError as error:
        assert "internal error" not in error.message
        return error.message, error.line
    return repr([np.asarray(each).tolist() for each in results.values()]), out.getvalue()


def call_of(name, count):
    operands = ["a", "b", "-1.5"][:count]
    if name[0].isalpha():
        return f"{name}({', '.join(operands)})"
    return f" {name} ".join(operands) if count == 2 else f"{name}a"
