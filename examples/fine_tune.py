"""Fine-tune trained weights on your data, score the result and export it.

python examples/fine_tune.py yolov8n.pt cells --epochs 30
"""

import argparse

import yolojax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("weights")
parser.add_argument("data")
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--size", type=int, default=320)
parser.add_argument("--out", default="runs/fine-tuned")
given = parser.parse_args()


def good_enough(line: dict) -> bool:
    """Only the lines that follow a validation have scores."""
    return line.get("ap50", 0) > 0.99


run = yolojax.fit(
    init=given.weights, data=given.data, epochs=given.epochs, size=given.size, out=given.out, callbacks=[good_enough]
)
scores = run.detector.evaluate(given.data)
print(f"AP {scores['ap']:.3f} after {run.history[-1]['step']} steps")
print("Exported", run.detector.export(run.folder / "model.onnx", nms=True))
