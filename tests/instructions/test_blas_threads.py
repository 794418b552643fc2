import os

import pytest

from dmlrt.instructions import blas_threads


@pytest.mark.parametrize(
    ("contents", "cores"),
    [
        (["150000 100000\n"], 2),
        (["300000\n", "100000\n"], 3),
        (["20000000 100000\n"], 96),
        (["max 100000\n"], 96),
        (["-1\n", "100000\n"], 96),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, contents, cores):
    files = tuple(tmp_path / str(number) for number in range(len(contents)))
    for file, content in zip(files, contents, strict=True):
        file.write_text(content)
    monkeypatch.setattr(blas_threads, "_QUOTA_FILES", ((tmp_path / "absent",), files))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(96), raising=False)
    assert blas_threads.usable_cores() == cores
