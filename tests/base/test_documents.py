import pytest

from tests.support import run_capped
from yolojax.base.documents import read_json, read_yaml
from yolojax.base.errors import UserError

ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / "file")

    return save


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: gives 'a' twice, also on line 1"),
        ("a:\n  b: [1]\n  'b': [2]", "line 3: gives 'b' twice"),
        ("train:images\nval:images", "line 1: .*space is missing after the colon of 'train:'"),
        ("a: 1\nnc:2\nb: 3", "line 2: .*space is missing"),
        ("a: 1\nnames:\n  0:cat\n  1:dog", "line 3: .*space is missing"),
        ('a: 1\npath: "C:\\data"', "line 2: .*backslash in double quotes"),
        ('a: 1\npath: "C:\\Users"', "line 2: .*backslash in double quotes"),
        ('a: 1\ntrain: "images\\train"', "line 2: .*backslash in double quotes"),
        ("a: 1\n# é\x80\nb: 2", r"line 2: .*control character U\+0080"),
        ("a:\n\tb: 1", "line 2: .*tab"),
        (b"a: 1\nb: caf\xe9\n", "line 2: is not UTF-8"),
        ("a: !!python/name:os.system", "line 1: has a YAML tag"),
        ("a: " + "[" * 100_000, "nests too deeply"),
        (ALIASES, "limit of 1,000,000 values"),
        ("a: &a [*a]", "limit of 1,000,000 values"),
        ("a: *nothing", "undefined alias"),
        ("- a", "must be a map"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_yaml_faults_are_named_with_their_line(saved, content, cause, as_text):
    with pytest.raises(UserError, match=cause):
        read_yaml(saved(content), as_text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sound_yaml_is_read(saved, encoding):
    text = "a: &x [no, 007,\n  b:c]\nb: *x\nb: *x\nc:\n  tfds:voc/2007\nd: 'C:\\new'\ne: \"\\u732b\"\n"
    values = read_yaml(saved(text.encode(encoding)), as_text=True)
    assert values == {"a": ["no", "007", "b:c"], "b": values["a"], "c": "tfds:voc/2007", "d": "C:\\new", "e": "猫"}
    assert read_yaml(saved("a: &x {b: 1}\nc: {<<: *x, b: 2}"))["c"] == {"b": 2}


@pytest.mark.parametrize(
    ("content", "cause"), [("[" * 500_000, "nests too deeply"), ("[1,\n2 3]", "line 2")], ids=["deep", "comma"]
)
def test_json_faults_are_named(saved, content, cause):
    with pytest.raises(UserError, match=cause):
        read_json(saved(content))


def test_aliases_are_refused_in_little_time_and_memory(saved):
    merges = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))
    for content in (ALIASES, merges):
        program = f"""
from yolojax.config import configure
try:
    configure({saved(content + "model: *a40")!r}, {{}})
except Exception as error:
    print(error)
"""
        assert "limit of 1,000,000 values" in run_capped(program)
