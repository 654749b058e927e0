"""Checkpoints that were saved after `fuse()`, and training from folded weights."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import yolojax
from tests import support
from tests.exporting.test_export import lively
from tests.references.yolov7 import rule_model
from tests.references.yolov9 import REFERENCE
from tests.torch_files import Call, fused, model_of, module_at, save, without_norms
from tests.weight_rule import relative_error, rule_tensors
from yolojax.base.errors import UserError
from yolojax.data.sources import open_data
from yolojax.data.tiles import Tiles
from yolojax.heads.interface import ModelSpec
from yolojax.models.registry import build
from yolojax.nn.arrays import arrays_of, folded, initialised, with_arrays
from yolojax.weights.csp_names import convert as convert_yolov9
from yolojax.weights.reading import inference_network, read_weights
from yolojax.weights.stored import Weights
from yolojax.weights.torch_file import TorchModel
from yolojax.weights.transfer import transfer
from yolojax.weights.unfolding import unfolded
from yolojax.weights.yolov7_names import convert as convert_yolov7

slow = pytest.mark.slow


def assert_same_network(found, expected):
    assert found.spec == expected.spec
    found, expected = (arrays_of(inference_network(weights)) for weights in (found, expected))
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert np.abs(found[name] - array).max() <= 1e-5 * max(np.abs(array).max(), 1), name


@pytest.mark.parametrize(
    ("variant", "fuse"), [("ultralytics-yolov8n", fused), ("gelan-t", fused), ("gelan-t", without_norms)]
)
def test_a_fused_file_gives_the_unfused_ones_network(tmp_path, variant, fuse):
    tensors = rule_tensors(REFERENCE / f"{variant}.tensors.json")
    found = read_weights(save(tmp_path / "a.pt", {"model": model_of(fuse(tensors))}))
    assert found.folded
    assert_same_network(found, convert_yolov9(TorchModel(tensors, {}, None)))


@pytest.mark.parametrize("absorbed", [False, True])
def test_the_implicit_layers_of_a_fused_yolov7_count_once(tmp_path, absorbed):
    model = rule_model("tiny")
    tensors = fused(model.tensors)
    for level in range(3 * absorbed):
        shift, scale = (tensors[f"model.77.{name}.{level}.implicit"].ravel() for name in ("ia", "im"))
        kernel, bias = (f"model.77.m.{level}.{name}" for name in ("weight", "bias"))
        tensors[bias] = scale * (tensors[bias] + tensors[kernel][..., 0, 0] @ shift)
        tensors[kernel] = scale[:, None, None, None] * tensors[kernel]
    root = model_of(tensors, model.module_types | {"model.29": "SP"})
    if absorbed:
        head = module_at(root, "model.77")
        head.state["forward"] = Call("builtins.getattr", (head, "fuseforward"))
    assert_same_network(read_weights(save(tmp_path / "a.pt", root)), convert_yolov7(model))


@slow
@pytest.mark.parametrize("variant", ["yolov7/base", "yolov7/w6", "yolov9/yolov9-t", "yolov9/yolov9-e"])
def test_larger_models_fused(shared, variant):
    family, name = variant.split("/")
    model = rule_model(name, shared / "reference" / family)
    convert = convert_yolov7 if family == "yolov7" else convert_yolov9
    assert_same_network(convert(replace(model, tensors=fused(model.tensors))), convert(model))


@pytest.mark.parametrize(("trained", "size"), [(1280, (1280, 1280)), ([360, 630], (384, 640)), (None, (640, 640))])
def test_a_checkpoint_runs_at_the_size_it_was_trained_at(tmp_path, trained, size):
    model = model_of(rule_tensors(REFERENCE / "ultralytics-yolov8n.tensors.json"))
    assert yolojax.load(save(tmp_path / "a.pt", {"model": model, "train_args": {"imgsz": trained}})).size == size


def test_a_trained_size_beyond_the_limit_is_refused(tmp_path):
    model = model_of(rule_tensors(REFERENCE / "ultralytics-yolov8n.tensors.json"), args={"imgsz": 10**6})
    with pytest.raises(UserError, match="limit of 8192x8192"):
        read_weights(save(tmp_path / "a.pt", model))


@pytest.mark.parametrize("name", ["yolov1-mini", *(pytest.param(n, marks=slow) for n in ("yolov7-tiny", "yolov9-t"))])
def test_unfolded_weights_give_the_same_outputs_in_training_too(scenes, name):
    spec, original = lively(name, (64, 64))
    weights = Weights(spec, arrays_of(folded(original)), folded=True)
    tiles = Tiles(open_data(str(scenes), splits=["val"]).splits["val"], spec.size, original.head.letterbox)
    arrays, afresh, _ = transfer(
        unfolded(weights, tiles.size, list(map(tiles.pixels, range(len(tiles))))),
        initialised(build(spec), 1),
        spec.classes,
    )
    assert afresh == [name for name in arrays if name.startswith("aux.")]
    assert_same_network(Weights(spec, arrays), weights)

    def outputs(network, arrays):
        def run(arrays, images):
            live = with_arrays(network, arrays)
            live.train()
            return live.decode(live(images))

        return jax.jit(run)(arrays, np.float32([tiles.pixels(index) for index in range(len(tiles))]))

    expected = outputs(folded(original), weights.arrays)
    assert all(error < 1e-3 for error in map(relative_error, outputs(build(spec), arrays), expected, strict=True))
    for conv in (name.removesuffix(".kernel") for name in arrays if name.endswith(".point.kernel")):
        assert arrays[f"{conv}.kernel"].any()  # or the branch could never learn


def test_a_folded_dense_head_unfolds_for_another_size(scenes):
    spec = ModelSpec("yolov1-darknet-tiny", (64, 64), ("a",))
    weights = Weights(spec, arrays_of(folded(initialised(build(spec), 0))), folded=True)
    tiles = Tiles(open_data(str(scenes), splits=["val"]).splits["val"], (128, 128), letterbox=False)
    assert_same_network(unfolded(weights, tiles.size, list(map(tiles.pixels, range(len(tiles))))), weights)


@slow
def test_training_from_folded_weights_starts_where_they_stand(tmp_path, scenes):
    def first_loss(run, epochs, *start):
        settings = "--size", 32, "--batch", 16, "--epochs", epochs, "--set", "logging.every_steps=1"
        assert support.yolojax("train", *start, "--data", scenes, "--out", tmp_path / run, *settings) == 0
        return support.losses(tmp_path / run)[0]

    untrained, exported = first_loss("a", 200, "--model", "yolov1-mini"), tmp_path / "folded.safetensors"
    assert support.yolojax("export", tmp_path / "a", "--format", "safetensors", "--out", exported) == 0
    from_original, from_folded = first_loss("b", 1, "--init", tmp_path / "a"), first_loss("c", 1, "--init", exported)
    assert from_folded < 1.5 * from_original < untrained / 4
