"""Small files that claim to be huge, each read under a cap on memory and on processor time."""

import json
import pickle
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from tests.torch_files import Storage, archived, model_of, module, save, tensor
from tests.weights.native_files import write_native

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

# It imports once and forks for each file, so that a file that runs away fails alone.
CAPPED = """
import os, resource, sys, psutil
from yolojax.base.errors import UserError
from yolojax.weights.reading import read_weights

for line in sys.stdin:
    if not os.fork():
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
        try:
            read_weights(line.strip())
        except UserError as refusal:
            print(ascii(str(refusal)), end="", flush=True)
        finally:
            os._exit(0)
    os.wait()
    print(flush=True)
"""


@pytest.fixture(scope="module")
def refusal(pytestconfig):
    """The message for a file. It is empty if the file was read, or if reading it reached a cap."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CAPPED], cwd=pytestconfig.rootpath, **pipes) as reader:

        def refusal(path):
            assert path.stat().st_size < 2**20
            print(path, file=reader.stdin, flush=True)
            return reader.stdout.readline()

        yield refusal


def compressed(path, content):
    return save(path, content, compression=zipfile.ZIP_DEFLATED)


def one_storage_viewed_many_times(path):
    view = tensor(0, (10**7,), (1,), Storage(np.zeros(10**7, np.float16)))
    return compressed(path, module(buffers=[(f"x{index}", view) for index in range(1000)]))


def with_a_storage_of_zeros(path, megabytes):
    with zipfile.ZipFile(save(path, module(buffers=[("x", tensor())]))) as archive:
        pickled = archive.read("archive/data.pkl")
    with zipfile.ZipFile(archived(path, pickled), "a", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("archive/data/0", "w") as storage:
            for _ in range(megabytes):
                storage.write(bytes(2**20))
        return path


def a_storage_that_unpacks_hugely(path):
    return with_a_storage_of_zeros(path, 200)


def a_storage_that_hides_its_size(path):
    content = bytearray(with_a_storage_of_zeros(path, 600).read_bytes())
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, 24)
    path.write_bytes(content)
    return path


def bzip2(path):
    return archived(path, b"N.", compression=zipfile.ZIP_BZIP2)


def a_huge_pickle(path):
    return archived(path, bytes(2**26 + 1))


def a_pickle_of_endless_lists(path):
    return archived(path, pickle.EMPTY_LIST * 2**25 + pickle.STOP)


def a_pickle_with_a_huge_memo(path):
    return archived(path, pickle.NONE + pickle.LONG_BINPUT + struct.pack("<I", 2**31 - 1) + pickle.STOP)


def a_pickle_with_a_key_that_doubles(path):
    doubling = pickle.BINPUT + b"\0" + pickle.BINGET + b"\0" + pickle.TUPLE2
    return archived(path, pickle.EMPTY_DICT + pickle.NONE + doubling * 99 + pickle.NONE + pickle.SETITEM + pickle.STOP)


def a_pickle_that_claims_a_huge_string(path):
    return archived(path, pickle.BYTEARRAY8 + struct.pack("<Q", 2**34) + pickle.STOP)


def a_module_tree_that_doubles(path):
    tree = module()
    for _ in range(40):
        tree = module(children=[("a", tree), ("b", tree)])
    return compressed(path, tree)


def a_module_within_itself(path):
    tree = module()
    tree.state["_modules"]["a"] = tree
    return compressed(path, tree)


def modules_that_share_many_empty_places(path):
    wide = module(children=[(str(index), None) for index in range(40_000)])
    return compressed(path, module(children=[(str(index), wide) for index in range(40_000)]))


def many_class_names(path):
    return compressed(path, module(names=["a"] * 100_000))


def one_long_class_name_many_times(path):
    return compressed(path, module(names=["a" * 10**6] * 10_000))


def a_head_of_many_classes(path):
    shapes = {"dfl.conv": (1, 16), "cv2.0.0.conv": (64, 64), "cv2.0.1.conv": (64, 64), "cv3.0.0.conv": (1, 64)}
    tensors = {f"model.22.{name}.weight": np.zeros((*shape, 1, 1)) for name, shape in shapes.items()}
    return compressed(path, model_of(tensors | {"model.22.cv3.0.2.weight": np.zeros((2 * 10**7, 1, 1, 1), np.int8)}))


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (one_storage_viewed_many_times, "claim 10,000,000,000 numbers; the limit"),
        (a_storage_that_unpacks_hugely, "numbers; the limit"),
        pytest.param(a_storage_that_hides_its_size, "damaged", marks=pytest.mark.slow),
        (bzip2, "compressed in a way"),
        (a_huge_pickle, "the limit is 67,108,864"),
        (a_pickle_of_endless_lists, "limit of 2,000,000 operations"),
        (a_pickle_with_a_huge_memo, "no whole model"),
        (a_pickle_with_a_key_that_doubles, "no whole model"),
        (a_pickle_that_claims_a_huge_string, "damaged"),
        (a_module_tree_that_doubles, "limit of 100,000"),
        (a_module_within_itself, "names of 200 letters"),
        (modules_that_share_many_empty_places, "limit of 100,000"),
        (many_class_names, "limit of 30,000"),
        (one_long_class_name_many_times, "letters in all"),
        (a_head_of_many_classes, "20,000,000 classes; the limit"),
    ],
)
def test_checkpoints(refusal, tmp_path, write, cause):
    assert cause in refusal(write(tmp_path / "a.pt"))


@pytest.mark.parametrize("folded", ["true", "false"])
@pytest.mark.parametrize(
    ("model", "size", "options", "cause"),
    [
        ("yolov1-mini", [2**20, 2**20], {}, "limit of 8192x8192"),
        ("yolov1", [8192, 8192], {}, "limit of 100,000,000 parameters"),
        ("yolov1-mini", [64, 64], {"boxes": 10**30}, "limit of 100,000,000 parameters"),
        ("yolov9-t", [64, 64], {"aux_class_width": 20_000}, "limit of 100,000,000 parameters"),
        ("yolov8-n", [64, 64], {"class_width": 10**8}, "limit of 100,000,000 parameters"),
    ],
)
def test_safetensors(refusal, tmp_path, model, size, options, folded, cause):
    claims = {"model": model, "size": json.dumps(size), "options": json.dumps(options), "folded": folded}
    assert cause in refusal(write_native(tmp_path / "a.safetensors", **claims))
