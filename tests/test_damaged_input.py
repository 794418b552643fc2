"""The first seeds of `support/fuzz_parsers.py`, each parser in a process with capped memory."""

import re
import subprocess
import sys

import pytest

from support.cases import ROOT
from support.parsers import PARSERS


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
@pytest.mark.parametrize("parser", PARSERS)
def test_a_parser_answers_with_a_result_or_a_clear_error(parser):
    command = [sys.executable, ROOT / "tests/support/fuzz_parsers.py", parser, "--count", "300"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    accepted, refused = map(int, re.match(r"(\d+) accepted, (\d+) refused", run.stdout).groups())
    assert min(accepted, refused) > 10
