"""The cache on disk stays within its bounds."""

import os

import pytest

from dmlrt.gpu import disk_cache


@pytest.mark.parametrize(("limit", "size"), [("_MOST_FILES", 20), ("_MOST_BYTES", 20 * 132)])
def test_the_files_used_longest_ago_go(tmp_path, monkeypatch, limit, size):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(disk_cache, limit, size)
    folder = tmp_path / "dmlrt" / "section"
    disk_cache.write("section", "in use", bytes(100))
    for number in range(200):
        for path in folder.iterdir():  # two days pass
            os.utime(path, (0, path.stat().st_mtime - 2 * 24 * 3600))
        assert disk_cache.read("section", "in use") == bytes(100)
        disk_cache.write("section", str(number), bytes(100))
    assert 20 <= len(list(folder.iterdir())) < 100
    assert disk_cache.read("section", "0") is None
