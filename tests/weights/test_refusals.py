"""Files that are not the weights they claim to be are refused as what they are."""

import json
import pickle
import re
import zipfile

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from tests.models import test_yolov1 as yolov1
from tests.references.yolov9 import REFERENCE
from tests.torch_files import Call, archived, model_of, module, save
from tests.weight_rule import rule_tensors
from tests.weights.native_files import ARRAYS, write_native
from yolojax.base.errors import UserError
from yolojax.weights.reading import read_weights

NESTED = "[" * 100_000 + "]" * 100_000


def assert_refused(path, cause, model=None):
    with pytest.raises(UserError, match=f"{re.escape(str(path))}.*{cause}"):
        read_weights(path, model)


@pytest.mark.parametrize("suffix", [".pt", ".safetensors", ".weights"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\r\noid sha256:00\r\nsize 6\r\n", "Git LFS pointer.*git lfs pull"),
        (b"\n\n<!DOCTYPE html>\n<head><title>best.pt at main</title>", "web page.*raw link"),
        ("\ufeff<HTML><body>Virus scan warning".encode(), "web page"),
        (b"Entry not found", "text.*error message.*again"),
        (b"", "empty.*again"),
    ],
)
def test_what_a_failed_download_leaves(tmp_path, suffix, content, cause):
    (path := tmp_path / f"best{suffix}").write_bytes(content)
    assert_refused(path, cause)


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_truncated_safetensors(tmp_path, share):
    path = write_native(tmp_path / "a.safetensors")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert_refused(path, "truncated.*again")


def test_other_kinds_of_pytorch_file(tmp_path):
    (path := tmp_path / "a.pt").write_bytes(pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(1001, 2))
    assert_refused(path, "before 1.6")
    with zipfile.ZipFile(archived(path, b""), "a") as archive:
        archive.writestr("archive/constants.pkl", b"")
    assert_refused(path, "TorchScript")


@pytest.mark.parametrize(
    ("head", "task"),
    [("Classify", "classification"), ("Segment", "segmentation"), ("Pose", "pose"), ("OBB", "oriented")],
)
def test_models_for_other_tasks(tmp_path, head, task):
    layers = [("9", module(f"ultralytics.nn.modules.head.{head}"))]
    model = module(children=layers, transforms=Call("torchvision.transforms.transforms.Compose"))
    assert_refused(save(tmp_path / "a.pt", {"model": model}), f"{task}.* model, not a detector")


@pytest.mark.parametrize(
    ("name", "value", "fault"),
    [
        ("head.output.kernel", np.nan, "NaN"),
        ("trunk.convs.0.norm.mean", -np.inf, "infinity"),
        ("trunk.convs.0.norm.var", -1, "a negative variance"),
    ],
)
def test_safetensors_that_are_not_finite(tmp_path, name, value, fault):
    array = ARRAYS[name].copy()
    array.flat[-1] = value
    assert_refused(write_native(tmp_path / "a.safetensors", {name: array}), f"{name} holds {fault}")


def test_a_checkpoint_that_is_not_finite(tmp_path):
    tensors = rule_tensors(REFERENCE / "ultralytics-yolov8n.tensors.json")
    tensors["model.4.cv1.conv.weight"][3, 2] = np.inf
    assert_refused(save(tmp_path / "a.pt", model_of(tensors)), "model.4.cv1.conv.weight holds infinity")


def test_darknet_weights_that_are_not_finite(tmp_path):
    path = yolov1.write_darknet(tmp_path / "a.weights", yolov1.REFERENCE / "yolov1-tiny.tensors.json")
    path.write_bytes(path.read_bytes()[:-4] + np.float32("nan").tobytes())
    assert_refused(path, "head.output.kernel holds NaN", "yolov1-darknet-tiny")


@pytest.mark.parametrize("key", ["model", "size", "classes", "options", "folded", "format_version"])
@pytest.mark.parametrize(
    "text",
    ["7", "null", '"text"', "[]", "[[1], 2]", "[0, -64]", '{"boxes": {}}', "NaN", "{", "9" * 5000, NESTED],
    ids=lambda text: text[:9],
)
def test_metadata_of_the_wrong_type(tmp_path, key, text):
    assert_refused(write_native(tmp_path / "a.safetensors", **{key: text}), "")


@pytest.mark.parametrize("depth", [150, 900, 100_000])
def test_an_option_that_nests_deeply(tmp_path, depth):
    assert_refused(write_native(tmp_path / "a.safetensors", options=f'{{"boxes": {"[" * depth}{"]" * depth}}}'), "")


@pytest.mark.parametrize(
    "header",
    [
        '{"__metadata__": null}',
        '{"__metadata__": {"format_version": 1, "size": [64, 64]}}',
        f'{{"__metadata__": {NESTED}}}',
        "[]",
    ],
    ids=lambda text: text[:24],
)
def test_a_header_of_the_wrong_type(tmp_path, header):
    (path := tmp_path / "a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header.encode())
    assert_refused(path, "")


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float64])
def test_other_floats_are_read_as_float32(tmp_path, dtype):
    narrowed = {name: array.astype(dtype) for name, array in ARRAYS.items()}
    for name, array in read_weights(write_native(tmp_path / "a.safetensors", narrowed)).arrays.items():
        np.testing.assert_array_equal(array, narrowed[name].astype(np.float32), strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.bool_, np.complex64, jnp.float8_e4m3fn])
def test_other_dtypes(tmp_path, dtype):
    changed = {"head.output.bias": ARRAYS["head.output.bias"].astype(dtype)}
    assert_refused(write_native(tmp_path / "a.safetensors", changed), "head.output.bias has the dtype")


def test_an_array_of_an_impossible_shape(tmp_path):
    with safetensors.safe_open(path := write_native(tmp_path / "a.safetensors"), "numpy") as file:
        array = {"dtype": "F32", "shape": [0, 2**63], "data_offsets": [0, 0]}
        header = json.dumps({"__metadata__": file.metadata(), "x": array}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    assert_refused(path, "x has an impossible shape")
