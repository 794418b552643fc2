"""Running the example of each builtin."""

import contextlib
import io
import re

import dmlrt
from dmlrt.instructions.example_inputs import EXAMPLE_PRELUDE, example_matrices
from dmlrt.instructions.registry import builtin_table

_MATRICES = list(example_matrices())
_ALL = list(dict.fromkeys(record for forms in builtin_table().values() for record in forms))
#: Those that a script can call by name or as an operator.
PUBLIC = [each for each in _ALL if not (each.refusal or re.match(r"@|:$|\[\]=", each.name))]
WITH_EXAMPLE = [each for each in _ALL if each.example]


def example_id(record):
    return record.example[:60]


@contextlib.contextmanager
def prepared_example(record):
    """A function of the input matrices that gives the example's results, then what it printed."""
    names = [f"result{index}" for index in range(len(record.results))]
    target = "" if not names else f"[{', '.join(names)}] = " if names[1:] else "result0 = "
    code = EXAMPLE_PRELUDE * bool(re.search(r"\b[FL]\b", record.example)) + target + record.example
    used = [name for name in _MATRICES if re.search(rf"\b{name}\b", code)]
    # The optimiser may drop a call that only passes a matrix on.
    with dmlrt.Runtime(dmlrt.Config.from_dict({"optimize": record.reads_cells})) as runtime:
        script = runtime.prepare(code, used, names)

        def run(inputs):
            with contextlib.redirect_stdout(io.StringIO()) as out:
                results = script(**{name: inputs[name] for name in used})
            return [*results.values(), out.getvalue()]

        yield run
