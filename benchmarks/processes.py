"""Runs dmlrt and SystemDS as whole processes, and measures their time and memory."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

DMLRT = [sys.executable, "-m", "dmlrt"]


class Run(NamedTuple):
    seconds: float
    mebibytes: float
    lines: list[str]


def folder_of(package, extra):
    found = importlib.util.find_spec(package) or sys.exit(f"install the extra `{extra}`")
    return Path(found.submodule_search_locations[0])


def systemds():
    """The command, which needs Java 17."""
    home = folder_of("systemds", "apache")
    return [
        *["java", "-Xmx12g", "-Xms4g", "-Xmn1g", "--add-modules=jdk.incubator.vector"],
        f"-Dlog4j.configuration=file:{home}/conf/log4j.properties",
        *["-cp", f"{home}/SystemDS.jar{os.pathsep}{home}/lib/*"],
        *["org.apache.sysds.api.DMLScript", "-exec", "singlenode"],
    ]


def run(command, folder):
    """dmlrt's caches are in the folder too, so the first run there is a cold one."""
    environment = {**os.environ, "XDG_CACHE_HOME": str(folder / "cache")}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=out, stderr=err)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        out.seek(0), err.seek(0)
        if status:
            sys.exit(f"{command[0]} failed: {err.read()}")
        lines = out.read().partition("SystemDS Statistics:")[0].strip().splitlines()
    return Run(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), lines)
