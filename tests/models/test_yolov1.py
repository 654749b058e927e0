import json
import zlib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from yolojax.base.errors import UserError
from yolojax.heads.interface import ModelSpec
from yolojax.models.registry import build
from yolojax.nn.arrays import arrays_of, count_parameters, initialised, with_arrays
from yolojax.weights import timm
from yolojax.weights.darknet import VOC_CLASSES
from yolojax.weights.reading import inference_network, read_weights

REFERENCE = Path(__file__).parents[1] / "references/yolov1_values"


@pytest.mark.parametrize(
    ("model", "count"),
    [
        ("yolov1", 271_703_550),
        ("yolov1-fast", 45_089_374),
        ("yolov1-darknet", 197_301_875),
        ("yolov1-darknet-tiny", 27_095_374),
    ],
)
def test_parameter_counts(model, count):
    assert count_parameters(build(ModelSpec(model, (448, 448), VOC_CLASSES))) == count


def write_darknet(path, tensors, header=(0, 2, 0, 0, 0)):
    with path.open("wb") as file:
        np.array(header, "<i4").tofile(file)
        for name, shape in json.loads(tensors.read_text()):
            rng, kind = np.random.RandomState(zlib.crc32(name.encode())), name.split(".")[1]
            if kind == "kernel":
                values = rng.standard_normal(shape) * np.sqrt(2 / np.prod(shape[-3:] if len(shape) > 2 else shape[-1]))
            else:
                values = rng.uniform(0.8, 1.2, shape) if kind in ("scale", "var") else rng.standard_normal(shape) * 0.1
            (values.T if len(shape) == 2 and header[1] > 1000 else values).astype("<f4").tofile(file)
    return path


def assert_matches_darknet(weights, reference):
    for network in (with_arrays(build(weights.spec), weights.arrays), inference_network(weights)):
        run = jax.jit(lambda arrays, image, network=network: with_arrays(network, arrays)(image))
        found = run(arrays_of(network), reference["image"][None].astype(np.float32))
        flat = np.concatenate([part.ravel() for part in found[::-1]])
        assert np.abs(flat - reference["output"]).max() <= 1e-4 * np.abs(reference["output"]).max()


@pytest.mark.parametrize("header", [(0, 2, 0, 0, 0), (0, 1001, 0, 0)], ids=["present", "old and transposed"])
def test_darknet_tiny_forward(tmp_path, header):
    file = write_darknet(tmp_path / "tiny.weights", REFERENCE / "yolov1-tiny.tensors.json", header)
    weights = read_weights(file, "yolov1-darknet-tiny")
    assert weights.spec.classes == VOC_CLASSES
    assert_matches_darknet(weights, np.load(REFERENCE / "yolov1-tiny.forward.npz"))


@pytest.mark.slow
def test_darknet_forward(tmp_path, shared):
    file = write_darknet(tmp_path / "yolov1.weights", shared / "reference/yolov1/yolov1.tensors.json")
    assert_matches_darknet(
        read_weights(file, "yolov1-darknet"), np.load(shared / "reference/yolov1/yolov1.forward.npz")
    )
    file.unlink()


@pytest.mark.parametrize(("model", "cause"), [(None, "needs --model"), ("yolov1-darknet-tiny", "truncated")])
def test_darknet_refusals(tmp_path, model, cause):
    (tmp_path / "cut.weights").write_bytes(bytes(1001))
    with pytest.raises(UserError, match=rf"cut\.weights.*{cause}"):
        read_weights(tmp_path / "cut.weights", model)


@pytest.mark.parametrize(
    ("model", "cells"),
    [("yolov1", 2 * 3), ("yolov1-darknet", 2 * 3), ("yolov1-resnet50", 4 * 6), ("yolov1-mini", 16 * 24)],
)
def test_any_grid_boxes_and_classes(model, cells):
    network = build(ModelSpec(model, (128, 192), tuple("abcde"), {"boxes": 4}))

    def run(arrays, images):
        return network.decode(with_arrays(network, arrays)(images, jax.random.key(0)))

    boxes, scores = jax.eval_shape(run, arrays_of(network), jnp.zeros((2, 128, 192, 3), jnp.bfloat16))
    assert (boxes.shape, scores.shape, scores.dtype) == ((2, cells * 4, 4), (2, cells * 4, 5), jnp.float32)


def test_a_dense_head_takes_only_its_own_size():
    with pytest.raises(UserError, match="448x448"):
        build(ModelSpec("yolov1", (448, 448), ("a",))).check_size((512, 512))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["yolov1-resnet18", "yolov1-resnet50"])
def test_imagenet_trunks_recognise_an_elephant(model, shared):
    from yolojax.data.letterbox import Letterbox
    from yolojax.data.sources import open_data

    network = initialised(build(ModelSpec(model, (224, 224), ("a",))), 0)
    try:
        tensors = timm.download(network.hub_trunk)
    except UserError as error:
        pytest.skip(str(error))
    arrays = timm.trunk_arrays(list(arrays_of(network)), tensors)
    assert arrays.keys() == {name for name in arrays_of(network) if name.startswith("trunk.")}

    coco = open_data(str(shared / "data/coco-100"), splits=["val"]).splits["val"]
    elephant = next(sample for sample in coco.samples if set(sample.labels) == {coco.classes.index("elephant")})
    image = Letterbox.of((elephant.height, elephant.width), (224, 224), letterbox=False).pixels(elephant.picture)
    features = jax.jit(lambda arrays, x: with_arrays(network, arrays).body.trunk(x))(
        arrays, image[None] / np.float32(255)
    )
    logits = tensors["fc.weight"] @ np.mean(features, (0, 1, 2)) + tensors["fc.bias"]
    assert logits.argmax() in (101, 385, 386)  # ImageNet's three kinds
