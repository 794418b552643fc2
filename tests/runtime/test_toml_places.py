import tomllib

from dmlrt.lang.errors import Source
from dmlrt.runtime.toml_places import key_places


def test_keys_are_found_however_toml_spells_them():
    text = (
        'a = """\nb = [ # \\""""\n[[m.l]] # [x]\nu = 1\n[[m.l]]\n"u" = 1979-05-27 07:32:00\n'
        "[m.l.'n.o']\np . q = [[1], [ # ]\n  {r = '}'}, ]]"
    )
    assert tomllib.loads(text)
    lines = {path: span.line for path, span in key_places(Source("", text)).items()}
    assert ("b",) not in lines
    assert (lines["m", "l", 0, "u"], lines["m", "l", 1, "u"]) == (4, 6)
    assert lines["m", "l", 1, "n.o", "p", "q", 1, 0, "r"] == 9
