import argparse
import io
import pickle
import re
import zipfile
from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, ClassVar

import numpy as np
import pytest

from yolojax.errors import UserError
from yolojax.weights.torch_file import read_torch

STORAGE = np.arange(12, dtype=np.float16)


@dataclass
class Name:
    """Pickled as a reference to a class or function, which need not be installed."""

    dotted: str


@dataclass
class Call:
    dotted: str
    arguments: tuple = ()
    state: Any = None


class Writer(pickle._Pickler):
    """Writes what `torch.save` would."""

    def persistent_id(self, thing):
        return ("storage", Name("torch.HalfStorage"), "0", "cpu", STORAGE.size) if thing is STORAGE else None

    def save_name(self, name):
        module, _, attribute = name.dotted.rpartition(".")
        self.write(pickle.GLOBAL + f"{module}\n{attribute}\n".encode())

    def save_call(self, call):
        self.save(Name(call.dotted))
        self.save(call.arguments)
        self.write(pickle.REDUCE)
        if call.state is not None:
            self.save(call.state)
            self.write(pickle.BUILD)

    dispatch: ClassVar = {**pickle._Pickler.dispatch, Name: save_name, Call: save_call}


def tensor(offset=0, shape=(12,), strides=(1,)):
    return Call("torch._utils._rebuild_tensor_v2", (STORAGE, offset, shape, strides, False, OrderedDict()))


def module(dotted="models.yolo.Model", parameters=(), buffers=(), children=(), **attributes):
    wrapped = {name: each and Call("torch._utils._rebuild_parameter", (each, True, {})) for name, each in parameters}
    state = {"_parameters": wrapped, "_buffers": OrderedDict(buffers), "_modules": OrderedDict(children)}
    return Call(dotted, (), state | attributes)


@pytest.fixture
def save(tmp_path):
    def save(content):
        stream = io.BytesIO()
        Writer(stream, protocol=2).dump(content)
        with zipfile.ZipFile(tmp_path / "mine.pt", "w") as archive:
            archive.writestr("archive/data.pkl", stream.getvalue())
            archive.writestr("archive/data/0", STORAGE.tobytes())
        return tmp_path / "mine.pt"

    return save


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


def test_the_clutter_of_real_checkpoints_is_ignored(save):
    clutter = [
        *(np.float64(0.5), np.arange(3), argparse.Namespace(epochs=3), Path("runs"), PureWindowsPath("runs")),
        *({1, 2}, frozenset("a"), defaultdict(list, a=[1]), b"\xff", range(3)),
        *(Call("torch.Size", ((1, 2),)), Call("torch.device", ("cuda", 0)), Name("torch.float16")),
        Call("ultralytics.utils.IterableSimpleNamespace", (), {"box": 7.5}),
        Call("ultralytics.utils.loss.v8DetectionLoss", (), {"bce": module("torch.nn.modules.loss.BCEWithLogitsLoss")}),
        Call("__builtin__.getattr", (Name("ultralytics.nn.modules.head.Detect"), "forward")),
    ]
    assert read_torch(save({"model": module(names=["a"], clutter=clutter), "opt": clutter})).classes == ("a",)


def test_a_callable_outside_the_allow_list_is_refused_and_not_run(save, tmp_path):
    path = save({"model": module(), "extra": Call("os.mkdir", (str(tmp_path / "ran"),))})
    assert_refused(path, "'os.mkdir'")
    assert not (tmp_path / "ran").exists()


def test_a_callable_on_the_allow_list_is_not_run_either(save):
    would_raise = Call("builtins.getattr", (1, "no_such_attribute"))
    assert read_torch(save({"model": module(names=["a"]), "extra": would_raise})).classes == ("a",)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (OrderedDict(weight=tensor()), "bare state dict"),
        ({"model": OrderedDict(weight=tensor())}, "bare state dict"),
        ({"model": module("torch.nn.modules.container.Sequential")}, "Sequential, not a model of YOLO"),
        (module("torchvision.models.resnet.ResNet"), "torchvision.models.resnet.ResNet"),
        (module(buffers=[("x", 3)]), "damaged"),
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
