"""The one way in which a message names an extra that is missing."""

import sys


def install_advice(extra: str) -> str:
    """pip reads the extras of a package that is installed from its metadata, whether it came from a
    clone, a wheel or a git URL. So the command names this Python, which has dmlrt."""
    import shlex

    command = shlex.join([sys.executable or "python", "-m", "pip", "install", f"dmlrt[{extra}]"])
    return f"install the extra `{extra}`: {command}"
