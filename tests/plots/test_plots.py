import json

import numpy as np
import pytest
from PIL import Image

from tests.metrics.scenes import dataset, detections, random_scenes, sample
from yolojax.base.errors import UserError
from yolojax.metrics.analysis import analyse
from yolojax.plots import charts
from yolojax.plots.charts import NAMED_ROWS, confusion_chart
from yolojax.plots.draw import class_colour, draw, save_image, sheet
from yolojax.plots.fonts import legible
from yolojax.plots.report import CHARTS, write_report

# Matplotlib only warns of a missing glyph or a collapsed layout.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BLACK = np.zeros((200, 300, 3), np.uint8)


def drawn(box, name="cat", image=BLACK, **options):
    return draw(image, np.array([box], float), np.array([0]), [name], np.array([0.5]), **options)


def test_a_box_is_drawn_on_a_copy():
    image = drawn([50, 60, 150, 160])
    assert {tuple(image[y, x]) for x, y in [(50, 100), (150, 100), (100, 160)]} == {class_colour(0)}
    assert not image[65:155, 55:145].any()
    assert not BLACK.any()


def test_no_boxes_change_nothing():
    np.testing.assert_array_equal(draw(BLACK, np.zeros((0, 4)), np.zeros(0, int), []), BLACK)


@pytest.mark.parametrize("box", [[0, 0, 1, 1], [298, 0, 300, 2], [298, 198, 900, 900], [-90, -90, 1, 1]])
def test_a_label_stays_whole_in_the_frame(box):
    def ink(image):
        return np.count_nonzero(image.any(axis=-1) & (image != class_colour(0)).any(axis=-1))

    assert ink(drawn(box)) == ink(drawn([100, 100, 120, 120])) > 50


def test_small_images_are_enlarged_with_their_boxes():
    image = drawn([8, 16, 40, 30], image=BLACK[:32, :64], min_side=320)
    assert image.shape == (160, 320, 3)
    assert tuple(image[120, 200]) == class_colour(0)
    assert drawn([0, 0, 4, 4], "a name wider than the image", BLACK[:4, :4]).shape == (4, 4, 3)


@pytest.mark.parametrize(
    "names",
    [
        ("кот", "пёс"),
        ("猫", "犬"),
        ("鸟", "鱼"),
        ("貓", "雞"),
        ("ねこ", "イヌ"),
        ("고양이", "강아지"),
        ("قطة", "كلب"),
        ("$^$", "$_$"),
    ],
)
def test_names_in_other_scripts_have_their_own_glyphs(names):
    assert [legible(name) for name in names] == list(names)
    assert not np.array_equal(*(drawn([50, 60, 150, 160], name) for name in names))


def test_a_letter_without_a_font_is_spelled_out_with_a_warning():
    with pytest.warns(UserWarning, match="Install a font"):
        assert legible("a\U000d0000") == "a<D0000>"


def test_a_sheet_holds_images_of_any_size():
    shapes = {10: (64, 64), 20: (1, 900), 30: (700, 300)}
    images = [np.full((*shape, 3), (red, 0, 200), np.uint8) for red, shape in shapes.items()]
    tiled = sheet(images, ["", "a long caption " * 30, "third"])
    assert [(tiled == (red, 0, 200)).all(axis=-1).sum() for red in shapes] == [480 * 480, 480, 480 * 206]


def test_saved_images_keep_their_colours(tmp_path):
    image = drawn([50, 60, 150, 160])
    save_image(tmp_path / "猫.PNG", image)
    np.testing.assert_array_equal(Image.open(tmp_path / "猫.PNG"), image)
    with pytest.raises(UserError, match=r"cat\.txt"):
        save_image(tmp_path / "cat.txt", image)


def test_training_curves_have_a_panel_for_each_term(monkeypatch):
    figures = []
    monkeypatch.setattr(charts, "save_figure", lambda path, figure: figures.append(figure))
    lines = [{"step": step, "loss": 100 / step, "loss_box": 1.0} for step in range(1, 20)]
    charts.plot_training([*lines, {"step": 20, "loss": float("nan"), "ap": 0.2, "ap50": 0.4}], "curves.png")
    panels = {axes.get_title(): [len(line.get_xdata()) for line in axes.lines] for axes in figures[0].axes}
    assert panels == {"validation": [1, 1], "loss": [19], "loss_box": [19]}


def test_training_curves_of_a_run_that_logged_nothing(tmp_path):
    charts.plot_training([], tmp_path / "curves.png")
    assert Image.open(tmp_path / "curves.png").format == "PNG"


def test_a_report_takes_class_names_as_text(tmp_path):
    scenes, found = random_scenes(0)
    split = dataset([r"$\nosuch{$", "_hidden", "猫 кот", "long " * 40], *scenes.samples)
    analysis = analyse(split, found)
    write_report(tmp_path / "report", split, found, analysis)
    assert json.loads((tmp_path / "report/analysis.json").read_text()) == analysis.summary()
    for name in [*CHARTS, "worst.png"]:
        assert np.asarray(Image.open(tmp_path / "report" / name)).std() > 10


def test_a_report_on_nothing_has_no_worst_images(tmp_path):
    (tmp_path / "worst.png").touch()
    split, found = dataset(["cat"], sample([], [])), [detections()]
    write_report(tmp_path, split, found, analyse(split, found))
    assert {path.name for path in tmp_path.iterdir()} == {*CHARTS, "analysis.json"}


def test_a_confusion_chart_of_many_classes_is_small_and_loses_no_count():
    analysis = analyse(*random_scenes(0, images=40, classes=1000))
    (axes,) = confusion_chart(analysis).axes
    assert len(axes.get_xticks()) == NAMED_ROWS + 2
    assert sum(int(text.get_text()) for text in axes.texts) == analysis.confusion.sum()
