"""`bench` against a stand-in clock, on which the work costs known times, and against counts made by hand."""

import json
import types

import jax
import numpy as np
import pytest

from tests.support import yolojax
from yolojax.inference.engine import Engine
from yolojax.training import speed

# yolov1-mini at 32 px, with 3 classes: each convolution's output side, kernel side, inputs and outputs.
LAYERS = [(16, 3, 3, 16), (8, 3, 16, 32), (8, 3, 32, 32), (4, 3, 32, 48), *[(4, 3, 48, 48)] * 3, (4, 1, 48, 13)]


class Clock:
    """As on a device, launched work takes its time only when it is waited for, and the first call is slow."""

    def __init__(self, monkeypatch):
        self.now, self.launched, wait = 0.0, 0.0, jax.block_until_ready

        def block_until_ready(result):
            self.now, self.launched = self.now + self.launched, 0.0
            return wait(result)

        monkeypatch.setattr(jax, "block_until_ready", block_until_ready)
        monkeypatch.setattr(speed, "time", types.SimpleNamespace(perf_counter=lambda: self.now))

    def costing(self, seconds, function):
        warming_up = [100]

        def call(*arguments):
            self.launched += seconds + (warming_up.pop() if warming_up else 0)
            return function(*arguments)

        return call


def test_bench_reports_what_the_work_took(tmp_path, monkeypatch):
    clock, prepare = Clock(monkeypatch), speed.prepared_step

    def prepared_step(*arguments):
        step, advance = prepare(*arguments)
        clock.now += 7
        return step, clock.costing(0.25, advance)

    monkeypatch.setattr(speed, "prepared_step", prepared_step)
    monkeypatch.setattr(speed, "matrix_rate", lambda dtype: 1e9)
    monkeypatch.setattr(Engine, "detect_one", clock.costing(0.01, Engine.detect_one))
    options = "--model", "yolov1-mini", "--size", 32, "--batch", 8, "--classes", 3
    assert yolojax("bench", *options, "--json", tmp_path / "bench.json") == 0
    (row,) = json.loads((tmp_path / "bench.json").read_text())["models"]

    timings = [row[key] for key in ("images_per_second", "step_seconds", "compile_seconds", "predict_seconds")]
    assert timings == pytest.approx([32, 0.25, 7, 0.01])
    multiply_adds = sum(side**2 * kernel**2 * inputs * outputs for side, kernel, inputs, outputs in LAYERS)
    # Two operations each, forward and twice backward, for 32 images a second, on four devices.
    assert row["matrix_rate_share"] == pytest.approx(2 * multiply_adds * 3 * 32 / 4e9)
    parameters = sum(kernel**2 * inputs * outputs + 2 * outputs for _, kernel, inputs, outputs in LAYERS) - 13
    assert row["parameters"] == parameters
    state = 4 * 4 * parameters  # float32 weights, their average, and Adam's two moments
    assert state < row["peak_memory_bytes"] < 10 * state


def test_the_matrix_rate_counts_the_product_that_it_times(monkeypatch):
    clock, operations = Clock(monkeypatch), set()

    def product(left, right):
        operations.add(2 * left.shape[0] * left.shape[1] * right.shape[1])

    monkeypatch.setattr(jax, "jit", lambda function: clock.costing(0.5, product))
    rate = speed.matrix_rate(np.dtype(np.float32))
    assert [rate * 0.5] == pytest.approx(list(operations))
