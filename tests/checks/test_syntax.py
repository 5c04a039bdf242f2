import codecs
import warnings

import pytest

from tests.trees import Link, plant

BROKEN = "def old():\n    x = = 1\n    return x\n"
JSONC = '{\n  // strict\n  "a": 1,\n  "b": [1, 2,],\n}\n'
PRINTS = "".join(f"print 'line {n}'\n" for n in range(80))

# Each is a file, what it held (None if it is new), what is staged, and the line of the new error.
CASES = [
    ("a.py", None, "x = 1\n", None),
    ("a.py", None, "x = 1\ndef f(:\n", 2),
    ("a.py", None, "return 1\n", 1),
    ("A.PY", None, "x = = 1\n", 1),
    ("a.py", None, b"x = 1\0\n", 1),
    ("a.py", None, b"\n\nx = '\xe9'\n", 1),
    ("a.py", None, b"# coding: latin-1\nx = '\xe9'\n", None),
    ("a.py", None, b"# coding: nothing\n", 1),
    ("a.py", None, codecs.BOM_UTF8 + b"x = 1\r\ny = 2\r\n", None),
    ("a.py", None, "x = " + "-" * 100_000 + "1\n", 1),
    ("a.py", BROKEN, "import os\n\n\n" + BROKEN, None),
    ("a.py", BROKEN, BROKEN + "y = [\n    1,\n]\n", None),
    ("a.py", BROKEN, "y = = 2\n" + BROKEN, 1),
    ("a.py", BROKEN, BROKEN + "def new(:\n    pass\n", 4),
    ("a.py", BROKEN, BROKEN.replace("return x", "return x +"), 3),
    ("a.py", BROKEN, BROKEN + BROKEN, 5),
    ("a.py", BROKEN, BROKEN.replace("= =", "=") + "y = = 2\n", 4),
    ("a.py", "a = = 1\nb = = 2\n", "a = 1\nb = = 2\n", None),
    ("a.py", "x = 'open\n", "\n\nx = 'open\n", None),
    ("a.py", "f(\n    a b,\n    c,\n)\n", "f(\n    a b,\n    d,\n    e,\n)\n", None),
    ("a.py", "if a b:\n    c\nelse:\n    d\n", "if a b:\n    e\nelse:\n    f\n", None),
    ("a.py", "if a = 1:\n    b = 1\n", "if a = 1:\n    b = = 1\n", 2),
    ("a.py", "def f(:  # old\n    b = 1\n", "def f(:  # old\n    b = 1 +\n", 2),
    ("a.py", "def f(:\n    print 'a'\n", "def f():\n    print 'a'\n", None),
    ("a.py", "def f(:\n    pass\n", "def f(:\n    return 1\n", None),
    ("a.py", "match a b:\n    case 1: pass\n", "match a b:\n    case 2: pass\n", None),
    ("a.py", "try:\n    a\nexcept A, e:\n    b\n", "try:\n    a\nexcept A, e:\n    b c\n", 4),
    ("a.py", "def f(:\n    # a\nb = 1\n", "def f(:\n    # c\nb = 1\n", None),
    ("a.py", PRINTS, PRINTS.replace("print 'line 0'", "print()"), None),
    ("a.py", PRINTS, "x = = 1\n" + PRINTS, 1),
    ("a.json", None, '{"a": [1, "NaN", ' + "9" * 5000 + "]}", None),
    ("a.json", None, '{"a": 1,\n "b" 2}', 2),
    ("a.json", None, '["NaN",\n NaN]', 2),
    ("a.json", None, "", 1),
    ("a.json", None, "[" * 100_000, 1),
    ("a.json", None, codecs.BOM_UTF8 + b'{"a": 1}\r\n', None),
    ("a.json", None, '{"a": 1}'.encode("utf-16"), None),
    ("a.json", JSONC, JSONC.replace("{\n", '{\n  "z": 0,\n'), None),
    ("a.json", JSONC, JSONC.replace('"a": 1', '"a": 2,\n  "c": 3'), None),
    ("a.json", JSONC, JSONC.replace('"a": 1,', '"a": 1'), 4),
    ("a.json", JSONC, JSONC.replace('"a": 1', '"a": yes'), 3),
    ("a.json", "", '{"a":\n', 1),
    ("a.json", '{"a": 1\n', '{"a": 1, "b": [2\n', 1),
    ("a.json", '{"a": 1,\n"b": 2\n', '{"a": 3,\n"b": 2\n\n', None),
    ("a.json", '{"a": True,\n"b": None}', '{"a": true,\n"b": None}', None),
    ("a.json", "{'a': 1,\n\"b\": 2}", "{'a': 1,\n\"b\": [2}", 2),
    ("a.json", JSONC, JSONC.replace("// strict", '/* a\n b */ // it\'s "new"'), None),
    ("a.json", '{"a": [1,]}', '{"a": [1,], "b": 2,\n}', None),
    ("a.json", '{"a": "//b"}', '{"a": "//b"\n// c\n}', 2),
    ("package.json", "{}", '{"a": 1,}', 1),
    ("tsconfig.json", None, '// a\n{"paths": {"@/*": ["./*/"], /* b */ },} // c', None),
    ("web/tsconfig.app.json", "{}", codecs.BOM_UTF8 + b'{\r\n// a\r\n"b": [1,],\r\n}', None),
    (".vscode/settings.json", "{}", '{"a": "\\\\", // b\n}', None),
    ("tsconfig.json", JSONC, JSONC.replace("2,]", "2,,]"), 4),
    ("tsconfig.json", JSONC, JSONC.replace("1, 2,]", ",]"), 4),
    ("tsconfig.json", JSONC, JSONC.replace("// strict", "/* open"), 2),
    ("tsconfig.json", JSONC, JSONC.replace("}", "// }"), 4),
    ("tsconfig.json", None, "[1/**/2]", 1),
    ("a.json", '{"a": 1,\n"b" 2,\n"c": 3}', '{"a": 0,\n"b" 2,\n"c": 3}', None),
    ("a.json", '{"a": 1,\n"b" 2,\n"c": 3}', '{"a": 1,\n"b" 2,\n"c": [3}', 2),
    ("a.py", PRINTS, PRINTS + "x = = 1\n", 81),
    ("a.py", PRINTS, PRINTS + "x = 1\n", None),
    ("a.py", "x = '\udce9'\n", "x = '\udce9'\ny = 1\n", None),
    ("a.py", "x = '\udce9'\n", "x = '\udce9'\ny = = 1\n", 2),
    ("a.toml", None, codecs.BOM_UTF8 + b"[a]\r\nb = 1\r\n", None),
    ("a.toml", None, "a = 1\na = 2\n", 2),
    ("a.toml", None, "a = [\n", 2),
    ("a.toml", "a = no\n", "z = 1\na = no\nb = 2\n", None),
    ("a.toml", "a = no\n", "a = no\nb = nor\n", 2),
    ("a.toml", "a = 1\n[b c]\nd = 1\n", "a = 1\n[b c]\nd = 1\na = 2\n", None),
]


@pytest.mark.parametrize(("path", "old", "new", "line"), CASES, ids=range(len(CASES)))
def test_only_an_error_that_the_change_introduces_fails(checked, root, path, old, new, line):
    if old is not None:
        plant(root, {path: old.encode(errors="surrogateescape")})
    language = {"py": "python"}.get(suffix := path.lower().split(".")[-1], suffix)
    tx = checked(language).begin()
    tx.write(path, new)
    (result,) = tx.validate().results
    assert result.state == ("passed" if line is None else "failed"), result.log_tail
    if line is not None:
        assert result.reason.startswith(f"{path!r}, line {line}: ")


def test_a_pass_says_that_an_old_error_remains(checked, root):
    plant(root, {"a.py": BROKEN.encode()})
    tx = checked("python").begin()
    tx.move("a.py", "lib/b.py")
    (result,) = tx.validate().results
    assert result.state == "passed"
    assert "'lib/b.py' still has an old one, at line 2" in result.reason
    assert "not fully checked" in result.reason


def test_an_error_may_move_to_another_file(checked, root):
    plant(root, {"a.py": BROKEN.encode()})
    tx = checked("python").begin()
    tx.write("a.py", "")
    tx.write("b.py", BROKEN)
    assert tx.validate().blocking == ()


def test_a_file_that_becomes_python_brings_no_excuse(checked, root):
    plant(root, {"a.txt": BROKEN.encode()})
    tx = checked("python").begin()
    tx.move("a.txt", "a.py")
    assert tx.validate().blocking == ("python",)


def test_links_and_deletions_have_nothing_to_parse(checked, root):
    plant(root, {"a.py": b"x = 1\n", "b.py": Link("a.py")})
    tx = checked("python").begin()
    tx.symlink("b.py", "../project/not python")
    tx.delete("a.py")
    assert tx.validate().result("python").state == "passed"


@pytest.mark.parametrize("action", ["error", "always"])
def test_a_warning_neither_fails_nor_shows(checked, action):
    tx = checked("python").begin()
    tx.write("a.py", "x = '\\d'\ny = x is 1\n")
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter(action)
        assert tx.validate().result("python").state == "passed"
    assert shown == []
