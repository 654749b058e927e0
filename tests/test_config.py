import pytest

from yolojax.base.errors import UserError
from yolojax.config import configure


@pytest.fixture
def from_file(tmp_path):
    def read(text, *assignments, name="mine.yaml"):
        (tmp_path / name).write_text(f"model: yolov1-mini\ndata.source: shapes\n{text}")
        return configure(str(tmp_path / name), {}, assignments)[0]

    return read


@pytest.mark.parametrize(
    "setting",
    ["augment.flip=0.25", "loss.coord=2", "optimizer.rate_factors.trunk.convs.0=0.5", "size=32x32", "size=32"],
)
def test_a_dotted_key_means_the_same_in_a_file_and_in_set(from_file, setting):
    assert from_file(setting.replace("=", ": ")) == from_file("", setting) != from_file("")


def test_a_parts_name_keeps_its_dots(from_file):
    for text in ("optimizer: {rate_factors: {trunk.convs.0: 0.5}}", "optimizer: {rate_factors.trunk.convs.0: 0.5}"):
        assert from_file(text).optimizer.rate_factors == {"trunk.convs.0": 0.5}


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("epochs: 3\nepochs: 4", "epochs"),
        ("augment: {flip: 0}\naugment: {mosaic: 1}", "augment"),
        ("augment: {flip: 0}\naugment.flip: 1", "augment.flip"),
        ("augment: 3\naugment.flip: 1", "augment.flip"),
    ],
)
def test_a_key_given_twice_is_refused(from_file, text, key):
    with pytest.raises(UserError, match=f"mine.yaml.*gives '{key}' twice"):
        from_file(text)


def test_the_last_size_given_says_whether_it_is_exact(from_file):
    assert [from_file(f"size: {size}").exact_size for size in ("32", "32x32", "[32, 32]")] == [False, True, True]
    assert not from_file("size: 32x32", "size=32").exact_size


def test_only_a_runs_own_config_means_its_folder(from_file, tmp_path):
    stored = "out: elsewhere\nfingerprints: {data: x}"
    assert from_file("out: elsewhere", name="config.yaml").out == "elsewhere"
    assert from_file(stored, "out=chosen", name="config.yaml").out == "chosen"
    assert from_file(stored, name="config.yaml").out == str(tmp_path)
    assert from_file(f"extends: {tmp_path}/config.yaml").out is None


def test_a_value_that_nests_too_deeply_is_refused():
    with pytest.raises(UserError, match="not a well-formed list"):
        configure(None, {}, ["freeze=" + "[" * 5000])
