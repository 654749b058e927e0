import numpy as np
import pytest

from yolojax.heads.interface import ModelSpec
from yolojax.models.registry import build
from yolojax.nn.arrays import arrays_of, initialised
from yolojax.weights.stored import Weights
from yolojax.weights.transfer import transfer


def source(model, classes):
    spec, rng = ModelSpec(model, (64, 64), classes), np.random.default_rng(0)
    return Weights(spec, {name: rng.random(x.shape, np.float32) for name, x in arrays_of(build(spec)).items()})


@pytest.mark.parametrize("model", ["yolov1-mini", "yolov1-darknet-tiny", "yolov7-tiny", "gelan-t"])
def test_classes_of_the_same_name_carry_over_and_others_start_from_the_mean(model):
    old, classes = source(model, ("cat", "dog", "eel")), ("Eel", "fox", "cat", "owl")
    network = initialised(build(ModelSpec(model, (64, 64), classes)), 0)
    arrays, afresh, shared = transfer(old, network, classes)
    assert (afresh, shared) == ([], ["Eel", "cat"])
    columns, old_columns = network.class_columns(), build(old.spec).class_columns()
    for name, array in arrays.items():
        if name not in columns:
            assert array is old.arrays[name]
            continue
        np.testing.assert_array_equal(
            array[..., columns[name][[0, 2]]], old.arrays[name][..., old_columns[name][[2, 0]]]
        )
        mean = sum(old.arrays[name][..., own] for own in old_columns[name]) / 3
        for new in columns[name][[1, 3]]:
            np.testing.assert_allclose(array[..., new], mean, rtol=1e-6)
        np.testing.assert_array_equal(
            np.delete(array, columns[name], -1), np.delete(old.arrays[name], old_columns[name], -1)
        )


def test_a_single_head_file_starts_only_pgi_afresh():
    network = build(ModelSpec("yolov9-t", (64, 64), ("cat",)))
    afresh = transfer(source("gelan-t", ("cat",)), network, ("cat",)).afresh
    assert afresh == [name for name in arrays_of(network) if name.startswith("aux.")] != []
