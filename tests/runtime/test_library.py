import zipfile

import pytest

import dmlrt
from dmlrt.instructions.registry import builtin_table
from dmlrt.lang.compiler import Compiler
from dmlrt.runtime import library
from support.dml import failure, printed

FILES = {
    "scripts/builtin/first.dml": "m_first = function(int n) return (int r) { r = second(n)+own() }",
    "scripts/builtin/second.dml": """s_second = function(int n) return (int r) { r = n * 10 }
        own = function() return (int r) { r = 3 }""",
    "scripts/builtin/apply.dml": "m_apply = function(string f) return (matrix R) { R = eval(f) }",
    "scripts/nn/layer.dml": "name = function() return (string s) { s = 'library' }",
}


@pytest.fixture(params=["jar", "folder"])
def small_library(request, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "jar", "w") as jar:
        for name, text in FILES.items():
            jar.writestr(name, text)
        jar.extractall(tmp_path / "folder")
    monkeypatch.chdir(tmp_path)
    return str(tmp_path / request.param)


@pytest.mark.parametrize(
    ("script", "output"),
    [
        ("print(first(2))", "23"),
        ("second = function() {} print(first(2))", "23"),
        ("first = function(int n) return (int r) { r = -n } print(first(2))", "-2"),
        ("print(as.scalar(eval('fir' + 'st', 2)))", "23.0"),
        ("mine = function() return (int r) { r = 5 } print(sum(apply('mine')))", "5.0"),
        ("source('nn/layer.dml') as a; print(a::name())", "library"),
        ("source('./scripts/nn/layer.dml') as a; print(a::name())", "library"),
    ],
)
def test_names_are_found(small_library, script, output):
    assert printed(script, library=small_library) == output


def test_the_working_folder_comes_first_and_the_sourcing_file_last(small_library, tmp_path, capsys):
    for folder, name in (("nn", "layer"), ("project/nn", "layer"), ("project", "beside")):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        text = f"name = function() return (string s) {{ s = '{folder}' }}"
        (tmp_path / folder / f"{name}.dml").write_text(text)
    main = tmp_path / "project" / "main.dml"
    main.write_text(
        "source('nn/layer.dml') as a; source('beside.dml') as b; print(a::name() + b::name())"
    )
    dmlrt.run_file(main, config=dmlrt.Config.from_dict({"library": small_library}))
    assert capsys.readouterr().out == "nnproject\n"
    script = "source('nn/layer.dml') as a; print(a::name())"
    assert printed(script, library=small_library, allow_io=False) == "library"
    assert "allow_io" in str(failure("source('project/beside.dml') as b", allow_io=False))


def test_files_may_source_each_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for own, other in ("ab", "ba"):
        (tmp_path / f"{own}.dml").write_text(
            f"source('{other}.dml') as o\n"
            f"f = function(int n) return (string s) {{ s = '{own}'; if (n > 0) s += o::f(n - 1) }}"
        )
    assert printed("source('a.dml') as a; print(a::f(3))") == "abab"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_scripts_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "a.dml").write_bytes('# größe\r\ns = "é\r\n"\r\n'.encode(encoding))
    assert dmlrt.run_file(tmp_path / "a.dml", outputs=["s"]) == {"s": "é\n"}


@pytest.mark.parametrize("script", ["B = lm(1, 2)", "source('nn/layers/affine.dml') as affine"])
def test_without_the_library_the_error_says_how_to_get_it(script, monkeypatch):
    monkeypatch.setattr(library, "find_library", lambda named: None)
    assert "pip install 'dmlrt[apache]'" in str(failure(script))


def test_a_library_that_cannot_be_opened(tmp_path):
    assert "cannot open the library" in failure("lm(1)", library=str(tmp_path / "no.jar")).message


# These fail in SystemDS too, as do those that source a file which the jar lacks.
BROKEN = {
    "databricks/demo",
    "nn/examples/Example-ImageNet_AlexNet_Optimizers",
    "pipelines/scripts/cleaning",
}


@pytest.mark.skipif(library.find_library(None) is None, reason="needs the extra apache")
def test_all_of_apaches_library_checks():
    files = library.Files(None, allow_disk=False)
    failing = set()
    for path in files._library:
        try:
            compiler = Compiler(files.source(path, ""), files, builtin_table(), None)
            compiler.script({}, ()).raise_first_error()
        except dmlrt.DMLError as error:
            if "cannot source" not in error.message:
                failing.add(path.removesuffix(".dml"))
    assert len(files._library) == 316
    assert failing == BROKEN


def test_a_damaged_file_of_the_jar_is_named(tmp_path):
    with zipfile.ZipFile(jar := tmp_path / "jar", "w") as packed:
        packed.writestr("scripts/builtin/first.dml", "m_first = function() {}")
    jar.write_bytes(jar.read_bytes().replace(b"function", b"fraction"))
    assert "cannot read scripts/builtin/first.dml" in failure("first()", library=jar).message


def test_a_path_that_is_too_long_is_not_found():
    assert "cannot find the file" in failure(f"source('dmlrt/{'a' * 300}') as a").message
