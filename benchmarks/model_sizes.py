"""The counts in docs/models.md: python benchmarks/model_sizes.py"""

from yolojax.config import configure
from yolojax.heads.interface import ModelSpec
from yolojax.models.registry import SHIPPED, build
from yolojax.nn.arrays import count_parameters, folded
from yolojax.nn.flops import forward_flops

for model in SHIPPED:
    if not model.endswith("-classifier"):
        size = configure(None, {"model": model, "data.source": "-"})[0].size
        network = build(ModelSpec(model, size, ("",) * (20 if model.startswith("yolov1") else 80)))
        for_inference = folded(network)
        counts = f"{count_parameters(network):,} | {count_parameters(for_inference):,}"
        print(f"| `{model}` | {size[0]} | {counts} | {forward_flops(for_inference, size) / 1e9:.3g} |", flush=True)
