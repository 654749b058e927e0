"""ImageNet weights for the ResNet trunks, from timm on Hugging Face."""

import re
from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from yolojax.base.errors import UserError
from yolojax.nn.arrays import Arrays
from yolojax.weights.stored import check_numbers
from yolojax.weights.torch_names import NORM_NAMES


def download(repository: str) -> dict[str, np.ndarray]:
    import huggingface_hub

    try:
        path = huggingface_hub.hf_hub_download(repository, "model.safetensors")
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"cannot fetch {repository} ({cause}); use --init, or --set pretrained=false") from None
    tensors = safetensors.numpy.load_file(path)
    check_numbers(path, tensors)
    return tensors


def trunk_arrays(names: list[str], tensors: Mapping[str, np.ndarray]) -> Arrays:
    """Those of our `names` that belong to the trunk, from timm's tensors."""
    arrays = {}
    for name in names:
        if match := re.fullmatch(r"trunk\.(.+?)\.(?:kernel|norm\.(\w+))", name):
            conv, norm = _their_modules(match[1])
            statistic = match[2]
            arrays[name] = (
                tensors[f"{norm}.{NORM_NAMES[statistic]}"]
                if statistic
                else tensors[f"{conv}.weight"].transpose(2, 3, 1, 0)
            )
    return arrays


def _their_modules(ours: str) -> tuple[str, str]:
    if ours == "stem":
        return "conv1", "bn1"
    _, stage, index, part, *position = ours.split(".")
    block = f"layer{int(stage) + 1}.{index}"
    if part == "shortcut":
        return f"{block}.downsample.0", f"{block}.downsample.1"
    number = int(position[0]) + 1
    return f"{block}.conv{number}", f"{block}.bn{number}"
