"""The training state in checkpoints: of any optimiser, however it is packed, and in each format that was released.

Never regenerate a fixture: add one for a new format.
"""

import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from etils import epath
from flax import nnx

from tests.support import losses, metrics, yolojax
from yolojax.base.errors import UserError
from yolojax.config import OptimizerSettings, configure
from yolojax.nn.arrays import arrays_of
from yolojax.nn.layers import Block, Conv, projection
from yolojax.training import checkpoints, packing
from yolojax.training.optimizer import initial_state, update
from yolojax.training.packing import Packing
from yolojax.training.progress import Progress
from yolojax.training.schedule import Hyperparameters

FIXTURES = Path(__file__).parents[1] / "fixtures"
HYPER = Hyperparameters(rate=0.01, bias_rate=0.02, momentum=0.9, accumulate=2, mosaic_open=1)


class Small(Block):
    def __init__(self, outputs=3):
        self.layers = nnx.List([Conv(2, 2, 1), Conv(2, 2, 1), projection(2, outputs)])


class OfFlaxLayers(nnx.Module):
    """Four kernels of one shape, a scalar, and no batch statistics."""

    def __init__(self):
        rngs = nnx.Rngs(0)
        self.stem, self.second, self.third, self.last = (nnx.Conv(3, 3, (3, 3), rngs=rngs) for _ in range(4))
        self.norm, self.embed = nnx.LayerNorm(3, rngs=rngs), nnx.Embed(5, 3, rngs=rngs)
        self.gain = nnx.Param(jnp.ones(()))


class Training:
    """Updates by made-up gradients and statistics."""

    def __init__(self, network, settings):
        config, _ = configure(None, {"model": "yolov1-mini", "batch": 16, "data.source": "-"})
        self.config = config.model_copy(update={"optimizer": settings})
        self.network, self.packing = network, Packing(network, self.config)
        self.fresh = initial_state(self.waves(-1), self.packing, self.config)
        self.update = jax.jit(lambda state, *packs: update(state, *packs, HYPER, self.config, self.packing))

    def waves(self, step):
        return {
            name: np.sin(np.arange(array.size, dtype=np.float32) + step + 7 * index).reshape(array.shape)
            for index, (name, array) in enumerate(sorted(arrays_of(self.network).items()))
        }

    def after(self, state, steps):
        for waves in map(self.waves, steps):
            packs = (self.packing.pack(waves, packs) for packs in (self.packing.trained, self.packing.statistics))
            state = self.update(state, *packs)
        return jax.device_get(state)

    def save(self, folder, state):
        kept = checkpoints.Checkpoints(epath.Path(folder), self.packing)
        kept.save(state, Progress(3))
        kept.wait()

    def restore(self, folder):
        state, progress = checkpoints.Checkpoints(epath.Path(folder), self.packing).restore(self.fresh)
        assert progress.step == 3
        return state


def test_muon_resumes_exactly_and_however_its_arrays_are_packed(tmp_path, monkeypatch):
    muon = OptimizerSettings(name="muon", weight_decay=0.05)
    stacked = Training(OfFlaxLayers(), muon)
    halfway = stacked.after(stacked.fresh, range(3))
    unbroken = stacked.after(halfway, range(3, 6))
    stacked.save(tmp_path, halfway)
    jax.tree.map(np.testing.assert_array_equal, stacked.after(stacked.restore(tmp_path), range(3, 6)), unbroken)

    monkeypatch.setattr(packing, "ALONE", 1)
    apart = Training(OfFlaxLayers(), muon)
    assert len(apart.fresh.weights) == len(arrays_of(apart.network)) > len(stacked.fresh.weights)
    resumed = apart.packing.unpack(apart.after(apart.restore(tmp_path), range(3, 6)).average)
    wanted = stacked.packing.unpack(unbroken.average)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), resumed, wanted)


def test_a_checkpoint_of_other_shapes_is_refused_and_not_set_aside(tmp_path):
    training = Training(Small(), OptimizerSettings())
    training.save(tmp_path, training.fresh)
    with pytest.raises(UserError, match="other classes or layers"):
        Training(Small(outputs=4), OptimizerSettings()).restore(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["3"]


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    training = Training(Small(), OptimizerSettings())
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT", checkpoints.FORMAT + 1)
        training.save(tmp_path, training.fresh)
    with pytest.raises(UserError, match="newer than this yolojax"):
        training.restore(tmp_path)


@pytest.mark.parametrize("name", ["adamw", "sgd", "nesterov"])
def test_a_state_of_format_1_goes_on_as_it_did_in_the_version_that_wrote_it(name, tmp_path):
    """That version saved after three steps and took three more. Nesterov's has half a nominal batch summed."""
    folder = shutil.copytree(FIXTURES / "format-1-optimizers", tmp_path / "copy")
    expected = json.loads((folder / "expected.json").read_text())[name]
    training = Training(Small(), OptimizerSettings(**expected["settings"]))
    state = training.after(training.restore(folder / name), range(3, 6))
    for part in ("weights", "average"):
        arrays = training.packing.unpack(getattr(state, part))
        np.testing.assert_allclose(packing.join(arrays[key] for key in sorted(arrays)), expected[part], atol=2e-6)


@pytest.mark.parametrize("fixture", ["format-2", "format-2-muon"])
def test_a_run_of_format_2_goes_on_as_it_did_unbroken(fixture, tmp_path, monkeypatch, capsys):
    """Its checkpoint is of step 10, and its metrics go on to the end.

    The first has half a nominal batch summed. The second fine-tunes with Muon, at a rate that its starting score set.
    """
    monkeypatch.chdir(tmp_path)
    stored = FIXTURES / fixture / "run"
    shutil.copytree(stored, "run")
    shutil.copytree(FIXTURES / "format-1/scenes", "scenes")
    assert yolojax("train", "run/config.yaml") == 0
    assert "resuming after step 10" in capsys.readouterr().out
    assert metrics(Path("run"))[:10] == metrics(stored)[:10]
    np.testing.assert_allclose(losses(Path("run")), losses(stored), rtol=1e-3)
