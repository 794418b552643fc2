import pytest

from dmlrt import Config, DMLError
from dmlrt.gpu import GPUSettings
from dmlrt.option_values import config_of
from dmlrt.options import parse_options
from dmlrt.runtime.config import settings_of
from dmlrt.runtime.config_files import parse_assignment


def from_text(tmp_path, text):
    (tmp_path / "settings").write_text(text)
    return Config.from_file(tmp_path / "settings")


def test_every_way_of_saying_it_gives_the_same_settings(tmp_path):
    nested = {"gpu": {"free": "eager", "memory_limit": 0.5, "eviction": "mru", "index": 1}}
    expected = Config.from_dict({"precision": "single", "optimize": False, **nested})
    assert settings_of(expected).gpu == GPUSettings(**nested["gpu"])
    toml = """precision = "single"\noptimize = false
    [gpu]\nfree = "eager"\nmemory_limit = "50%"\neviction = "mru"\nindex = 1"""
    xml = """<?xml version="1.0"?><root><!-- a comment -->
      <sysds.floating.point.precision>single</sysds.floating.point.precision>
      <sysds.optlevel>0</sysds.optlevel><sysds.gpu.eager.cudaFree> true </sysds.gpu.eager.cudaFree>
      <sysds.gpu.memory.util.factor>0.5</sysds.gpu.memory.util.factor>
      <sysds.gpu.eviction.policy>mru</sysds.gpu.eviction.policy>
      <sysds.gpu.availableGPUs>1-3</sysds.gpu.availableGPUs></root>"""
    sets = "precision=single optimize=false gpu.free=eager gpu.memory_limit=0.5 gpu.eviction=mru"
    words = [word for each in [*sets.split(), "gpu.index=1"] for word in ("--set", each)]
    assert from_text(tmp_path, toml) == expected
    assert from_text(tmp_path, xml) == expected
    assert config_of(parse_options(["a.dml", *words])) == expected
    assert expected != Config()


def test_set_overrides_the_file_and_free_can_differ_by_kind(tmp_path):
    (tmp_path / "c.toml").write_text('seed = 1\nthreads = 3\ngpu.free = "eager"')
    words = ["a.dml", "-config", str(tmp_path / "c.toml"), "-seed", "2", "-gpu", "force"]
    settings = settings_of(config_of(parse_options([*words, "--set", "gpu.free.matrix=lazy"])))
    assert (settings.seed, settings.threads, settings.device, settings.force_gpu) == (
        2,
        3,
        "gpu",
        True,
    )
    assert [settings.gpu.free_policy(kind) for kind in ("matrix", "reserve")] == ["lazy", "eager"]


@pytest.mark.parametrize(
    ("written", "size"), [("256MiB", 2**28), ("1.5 GB", 1_500_000_000), ("4k", 4000), (512, 512)]
)
def test_sizes(written, size):
    keys = ("eager_above", "cache_limit", "memory_limit")
    gpu = settings_of(Config.from_dict({"gpu": dict.fromkeys(keys, written)})).gpu
    assert [getattr(gpu, key) for key in keys] == [size] * 3


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ('seed = 1\n[gpu]\nfre = "eager"', 3, "did you mean 'gpu.free'"),
        ('free = "eager"', 1, "did you mean 'gpu.free'"),
        ('\ngpu.free = "eagre"', 2, "did you mean 'eager'"),
        ('gpu.free = { matrx = "eager" }', 1, "gpu.free.matrix"),
        ('[gpu]\nmemory_limit = "1GiB"\n[dask]\nmemory_limit = "lots"', 4, "dask.memory_limit"),
        ("threads = 0", 1, "from 1"),
        ("threads = true", 1, "whole number"),
        ("gpu.memory_limit = 1.5", 1, "share of the card"),
        ('gpu.cache_limit = "lots"', 1, "256MiB"),
        ("\n\ndevice = gpu", 3, "need quotes"),
        (
            "<root>\n<sysds.gpu.eager.cudafree>true</sysds.gpu.eager.cudafree></root>",
            2,
            "cudaFree'",
        ),
        ("<root>\n<sysds.optlevel>high</sysds.optlevel></root>", 2, "sysds.optlevel must be"),
        ("<root>\n\n<a></root>", 3, "not XML"),
    ],
)
def test_a_bad_setting_is_pointed_at(tmp_path, text, line, words):
    with pytest.raises(DMLError, match=words) as caught:
        from_text(tmp_path, text)
    assert caught.value.line == line


def test_systemds_keys_without_meaning_here_are_named(tmp_path, capsys):
    assert from_text(tmp_path, "<root><sysds.scratch>tmp</sysds.scratch></root>") == Config()
    assert "sysds.scratch" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("gpu." * 990 + "free = 1", "more than 32 deep"),
        (f'gpu.memory_limit = "{"8" * 400}GiB"', "a size such as"),
        (f"threads = {2**40}", "at most 4096"),
    ],
    ids=["depth", "size", "count"],
)
def test_a_file_with_something_huge_is_refused(tmp_path, text, words):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(DMLError, match=words):
        Config.from_file(tmp_path / "c.toml")


def test_what_is_no_dict_or_no_path_is_refused(tmp_path):
    with pytest.raises(TypeError, match="from_file"):
        Config.from_dict("settings.toml")
    with open(tmp_path / "open", "w+") as file:
        with pytest.raises(TypeError):
            Config.from_file(file.fileno())
        assert file.read() == ""


def test_a_value_that_nests_without_end_is_refused_by_its_key():
    with pytest.raises(DMLError, match="threads must be a whole number"):
        Config.from_dict(parse_assignment("threads={" + "a." * 1500 + "a=1}"))
