import argparse
import collections
import dataclasses
import functools
import os
import pickle
import re
import zipfile
from collections import OrderedDict, defaultdict
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import torch_files
from tests.torch_files import Call, Name, module, tensor
from yolojax.base.errors import UserError
from yolojax.weights import pickles
from yolojax.weights.torch_file import read_torch


@pytest.fixture
def save(tmp_path):
    return functools.partial(torch_files.save, tmp_path / "mine.pt")


def assert_refused(path, cause):
    with pytest.raises(UserError, match=f"{re.escape(str(path))}.*{cause}"):
        read_torch(path)


def test_tensors_are_views_of_shared_storages_named_as_in_a_state_dict(save):
    conv = module("torch.nn.modules.conv.Conv2d", [("weight", tensor(1, (2, 3), (1, 4))), ("bias", None)])
    buffers = [("scalar", tensor(11, (), ())), ("empty", tensor(12, (0,))), ("scratch", tensor())]
    root = module(buffers=buffers, children=[("conv", conv), ("gone", None)], _non_persistent_buffers_set={"scratch"})
    model = read_torch(save({"model": root}))
    tensors = {name: array.tolist() for name, array in model.tensors.items()}
    assert tensors == {"conv.weight": [[1, 5, 9], [2, 6, 10]], "scalar": 11, "empty": []}
    assert model.tensors["conv.weight"].dtype == np.float32
    assert model.module_types == {"": "Model", "conv": "Conv2d"}
    assert model.classes is None


@pytest.mark.parametrize(("ema", "classes"), [(module(names={1: "b", 0: "a"}), ("a", "b")), (None, ("raw",))])
def test_the_moving_average_is_preferred(save, ema, classes):
    assert read_torch(save({"model": module(names=["raw"]), "ema": ema})).classes == classes


@pytest.mark.parametrize("protocol", [2, 5])
def test_the_clutter_of_real_checkpoints_is_ignored(save, protocol):
    clutter = [
        *(np.float64(0.5), np.arange(3), argparse.Namespace(epochs=3), Path("runs"), PureWindowsPath("runs")),
        *({1, 2}, frozenset("a"), defaultdict(list, a=[1]), b"\xff", range(3)),
        *(Call("torch.Size", ((1, 2),)), Call("torch.device", ("cuda", 0)), Name("torch.float16")),
        Call("ultralytics.utils.IterableSimpleNamespace", (), {"box": 7.5}),
        Call("ultralytics.utils.loss.v8DetectionLoss", (), {"bce": module("torch.nn.modules.loss.BCEWithLogitsLoss")}),
        Call("__builtin__.getattr", (Name("ultralytics.nn.modules.head.Detect"), "forward")),
        *(Name("__main__.on_epoch_end"), Call("wandb.sdk.wandb_run.Run", (), {"id": 1}), Name("os.getcwd")),
        *(
            functools.partial(print, end=""),
            collections.deque([1]),
            {(1, 2): 3, Path("a"): 4},
            os.stat_result([0] * 10),
        ),
    ]
    checkpoint = {"model": module(names=["a"], clutter=clutter), "opt": clutter}
    assert read_torch(save(checkpoint, protocol=protocol)).classes == ("a",)


def test_a_file_saved_through_dill_is_read(save):
    dill = pytest.importorskip("dill")

    @dataclasses.dataclass
    class Trainer:  # a local class, which dill stores whole
        callbacks: dict

        def save(self):
            return self.callbacks

    trainer = Trainer(defaultdict(list, on_end=[lambda: trainer, np, np.add, np.ones(2)]))
    extras = {"trainer": trainer, "method": trainer.save, "pair": collections.namedtuple("Pair", "a b")(1, 2)}
    buffers = [("kept", tensor()), ("scratch", tensor())]
    root = module(buffers=buffers, names={0: "a"}, _non_persistent_buffers_set={"scratch"}, **extras)
    model = read_torch(save({"model": root, "train_args": {"imgsz": 96}}, pickler=dill.Pickler))
    assert (model.classes, model.size, list(model.tensors)) == (("a",), (96, 96), ["kept"])


def test_settings_and_names_in_omegaconf_are_read(save):
    create = pytest.importorskip("omegaconf").OmegaConf.create
    for names in (["a", "b"], {0: "a", 1: "b"}):
        model = read_torch(save({"model": module(names=create(names)), "train_args": create({"imgsz": [96, 128]})}))
        assert (model.classes, model.size) == (("a", "b"), (96, 128))


@pytest.mark.parametrize(
    ("beside", "within", "size"),
    [
        ({"train_args": {"imgsz": 1280}}, {"args": {"imgsz": 640}}, (1280, 1280)),
        ({"train_args": {}}, {"args": Call("ultralytics.utils.IterableSimpleNamespace", (), {"imgsz": 96})}, (96, 96)),
        ({"opt": {"imgsz": 320}}, {}, (320, 320)),
        ({"opt": argparse.Namespace(imgsz=[384, 640])}, {}, (384, 640)),
        ({"train_args": {"imgsz": None}, "opt": {"imgsz": [0, "a"]}}, {"args": 3}, None),
    ],
)
def test_the_size_of_training_is_found_where_each_trainer_keeps_it(save, beside, within, size):
    assert read_torch(save({"model": module(**within), **beside})).size == size


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(
    st.recursive(SCALARS, lambda x: st.lists(x) | st.lists(x).map(tuple) | st.dictionaries(st.text(max_size=9), x)),
    st.integers(2, 5),
)
def test_plain_data_is_unpickled_as_python_does(value, protocol):
    assert pickles.load(pickle.dumps([value, value], protocol)) == [value, value]


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
def test_a_pickle_damaged_anywhere_is_read_or_refused(save):
    path = save({"model": module(buffers=[("x", tensor())], children=[("a", module())], names={0: "a"})})
    with zipfile.ZipFile(path) as archive:
        whole, storages = archive.read("archive/data.pkl"), {"0": archive.read("archive/data/0")}
    rng, refusals = np.random.default_rng(0), 0
    for place in [*range(len(whole))] * 3:
        try:
            read_torch(torch_files.archived(path, whole[:place] + rng.bytes(1) + whole[place + 1 :], storages))
        except UserError:
            refusals += 1
    assert refusals > len(whole)


def test_a_call_to_the_system_is_refused_and_not_run(save, tmp_path):
    path = save({"model": module(), "extra": Call("os.mkdir", (str(tmp_path / "ran"),))})
    assert_refused(path, "'os.mkdir'")
    assert not (tmp_path / "ran").exists()


def test_no_other_call_is_run_either(save, tmp_path):
    calls = [Call("builtins.getattr", (1, "no_such_attribute")), Call("io.open", (str(tmp_path / "ran"), "w"))]
    assert read_torch(save({"model": module(names=["a"]), "extra": calls})).classes == ("a",)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (OrderedDict(weight=tensor()), "bare state dict"),
        ({"model": OrderedDict(weight=tensor())}, "bare state dict"),
        ({"model": module("torch.nn.modules.container.Sequential")}, "Sequential, not a model of YOLO"),
        (module("torchvision.models.resnet.ResNet"), "torchvision.models.resnet.ResNet"),
        (module(buffers=[("x", 3)]), "damaged"),
        (module(children=[("a", module("__main__.Attention"))]), "layer 'a' is a __main__.Attention"),
    ],
)
def test_other_contents_are_refused(save, content, cause):
    assert_refused(save(content), cause)


@pytest.mark.parametrize(
    "view", [(1, (12,), (1,)), (0, (2,), (12,)), (-1, (2,), (1,)), (0, (2,), (-1,)), (0, (99,), (0,))]
)
def test_a_tensor_must_lie_inside_its_storage(save, view):
    assert_refused(save(module(buffers=[("x", tensor(*view))])), "does not fit in its storage")


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_truncated_file_is_refused(save, share):
    path = save({"model": module()})
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert_refused(path, "truncated")


def test_a_missing_file_is_refused(tmp_path):
    assert_refused(tmp_path / "absent.pt", "No such file")
