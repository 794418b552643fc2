"""Each step of a write fails in turn, or is its last before the process dies."""

import errno
import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dmlrt.instructions.values import ListValue
from dmlrt.lang.errors import Fault
from support.files import contents, read, write

STEPS = ["mkdir", "rmdir", "link", "symlink", "replace", "unlink", "chmod", "fsync", "open"]
OLD, NEW = np.ones((2, 2)), np.full((3, 1), 5.0)
CHANGES = {
    "file to file": ((OLD, "csv"), (NEW, "binary")),
    "nothing to file": (None, (NEW, "csv")),
    "sidecar to none": ((OLD, "csv"), (NEW, "mm")),
    "none to sidecar": ((OLD, "npy"), (NEW, "csv")),
    "file to folder": ((OLD, "csv"), (ListValue((NEW,)), "csv")),
    "folder to file": ((ListValue((OLD,)), "csv"), (NEW, "csv")),
}


def put(folder, version):
    folder.mkdir(exist_ok=True)
    if version:
        write(version[0], folder / "x", format=version[1])
    return folder


def pair(folder):
    """What a program that knows nothing of dmlrt finds under the two names."""

    def under(path):
        if path.is_dir():
            return {item.name: item.read_bytes() for item in path.iterdir()}
        return path.read_bytes() if path.exists() else None

    return under(folder / "x"), under(folder / "x.mtd")


def before_each_step(patch, action, has_links):
    """Calls `action` ahead of each system call that a write makes, but not of those of `action`."""
    busy = []

    def wrap(name, real):
        def step(*arguments, **named):
            if not busy:
                busy.append(name)
                try:
                    action()
                finally:
                    busy.clear()
                if name in ("link", "symlink") and not has_links:
                    raise OSError(errno.EPERM, "no links here")
            return real(*arguments, **named)

        return step

    for name in STEPS:
        patch.setattr(os, name, wrap(name, getattr(os, name)))


def assert_tidy(folder):
    assert {path.name for path in folder.iterdir()} <= {"x", "x.mtd"}
    assert not any(path.is_symlink() for path in folder.iterdir())


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("change", CHANGES)
def test_a_crash_at_each_step(tmp_path, monkeypatch, change, has_links):
    old, new = CHANGES[change]
    folder, crashes = put(tmp_path / "live", old), []
    whole = [pair(folder), pair(put(tmp_path / "new", new))]

    def keep_what_a_crash_would_leave():
        crashes.append(shutil.copytree(folder, tmp_path / f"crash{len(crashes)}", symlinks=True))

    with monkeypatch.context() as patch:
        before_each_step(patch, keep_what_a_crash_would_leave, has_links)
        put(folder, new)
    seen = []
    for crash in crashes:
        if has_links and "folder" not in change:
            assert pair(crash) in whole
        else:
            assert pair(crash) in [*whole, (whole[0][0], None), (None, None), (whole[1][0], None)]
        try:
            assert contents(read(crash / "x")) in [contents(v[0]) for v in (old, new) if v]
        except Fault as fault:
            assert old is None and "does not exist" in fault.message
        seen.append(whole.index(pair(crash)))
        assert pair(put(crash, new)) == whole[1]
        assert_tidy(crash)
    assert seen == sorted(seen) and set(seen) == {0, 1}


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("change", CHANGES)
def test_a_failure_at_each_step(tmp_path, monkeypatch, change, has_links):
    old, new = CHANGES[change]
    whole = [pair(put(tmp_path / "old", old)), pair(put(tmp_path / "new", new))]
    for failing in itertools.count():
        folder, steps = put(tmp_path / str(failing), old), itertools.count()

        def fail_once(steps=steps, failing=failing):
            if next(steps) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            before_each_step(patch, fail_once, has_links)
            try:
                write(new[0], folder / "x", format=new[1])
                allowed = whole[1:]
            except Fault as fault:
                assert "cannot write" in fault.message and "No space" in fault.message
                allowed = whole
        assert pair(folder) in allowed
        if next(steps) <= failing:
            break
    assert failing > 15


@pytest.mark.parametrize("name", ["x.csv", "x.csv.gz", "x.bin", "x.npy", "x.npz", "x.parquet"])
def test_a_full_disk(tmp_path, name):
    resource = pytest.importorskip("resource")
    write(OLD, tmp_path / name)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(Fault, match=r"cannot write .*too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
        try:
            write(np.random.default_rng(0).random((100, 100)), tmp_path / name)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_writers_of_one_file_take_turns(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: write(np.full((n, 2), n), tmp_path / "x"), range(1, 40)))
    found = read(tmp_path / "x")
    assert (found == len(found)).all()
    assert_tidy(tmp_path)


def test_permissions_stay_and_stale_checksums_go(tmp_path):
    write(OLD, tmp_path / "x")
    (tmp_path / "x").chmod(0o640)
    (tmp_path / ".x.crc").touch()
    (tmp_path / ".x.mtd.crc").touch()
    write(NEW, tmp_path / "x")
    assert (tmp_path / "x").stat().st_mode & 0o777 == 0o640
    assert_tidy(tmp_path)


def test_only_a_folder_of_parts_is_replaced(tmp_path):
    (tmp_path / "x").mkdir()
    (tmp_path / "x" / "part-00000").write_text("1,2\n")
    (tmp_path / "x" / "thesis.tex").write_text("years of work")
    with pytest.raises(Fault, match="a folder that holds other files"):
        write(NEW, tmp_path / "x")
    (tmp_path / "x" / "thesis.tex").unlink()
    write(NEW, tmp_path / "x")
    assert contents(read(tmp_path / "x")) == contents(NEW)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="the system has no named pipes")
def test_a_pipe_is_written_through(tmp_path):
    os.mkfifo(tmp_path / "x")
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(read, tmp_path / "x", format="csv")
        write(NEW, tmp_path / "x", format="csv")
    assert contents(found.result()) == contents(NEW)
    assert os.listdir(tmp_path) == ["x"]


@pytest.mark.skipif(not os.path.exists("/dev/stdout"), reason="the output has no name here")
def test_writing_to_the_output_keeps_what_was_printed(capfd):
    print("before")
    write(OLD, "/dev/stdout", format="csv")
    print("after")
    assert capfd.readouterr().out == "before\n1.0,1.0\n1.0,1.0\nafter\n"
