"""The paper's YOLOv1 in plain PyTorch, as fast as that goes: bf16, channels last, compiled, with loader processes."""

import random
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import torch
import yaml
from job import CORES, Figures, peer_memory, seconds, serve, steady
from torch import nn

BOXES = 2
POOL = None
LAYERS = [  # size, width, stride
    *[(7, 64, 2), POOL, (3, 192, 1), POOL, (1, 128, 1), (3, 256, 1), (1, 256, 1), (3, 512, 1), POOL],
    *[(1, 256, 1), (3, 512, 1)] * 4,
    *[(1, 512, 1), (3, 1024, 1), POOL],
    *[(1, 512, 1), (3, 1024, 1)] * 2,
    *[(3, 1024, 1), (3, 1024, 2), (3, 1024, 1), (3, 1024, 1)],
]


def network(side: int, classes: int) -> nn.Sequential:
    layers, inputs = [], 3
    for layer in LAYERS:
        if layer is POOL:
            layers.append(nn.MaxPool2d(2))
            continue
        size, width, stride = layer
        layers += [nn.Conv2d(inputs, width, size, stride, size // 2), nn.LeakyReLU(0.1)]
        inputs = width
    hidden = [nn.Flatten(), nn.Linear(side * side * inputs, 4096), nn.LeakyReLU(0.1), nn.Dropout(0.5)]
    return nn.Sequential(*layers, *hidden, nn.Linear(4096, side * side * (5 * BOXES + classes)))


def loss_of(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """`targets` is (n, S, S, 6): x, y, √w, √h, occupied, label."""
    side = targets.shape[1]
    cells = outputs.float().view(*targets.shape[:3], -1)
    boxes, confidence, classes = cells.split([4 * BOXES, BOXES, cells.shape[-1] - 5 * BOXES], -1)
    boxes, truth, occupied = boxes.unflatten(-1, (BOXES, 4)), targets[..., None, :4], targets[..., 4]
    with torch.no_grad():
        (centre, size), (true_centre, true_size) = ((b[..., :2] / side, b[..., 2:] ** 2) for b in (boxes, truth))
        reach = torch.minimum(centre + size / 2, true_centre + true_size / 2)
        shared = (reach - torch.maximum(centre - size / 2, true_centre - true_size / 2)).clamp(min=0).prod(-1)
        overlap = shared / (size.prod(-1) + true_size.prod(-1) - shared).clamp(min=1e-12)
        distance = ((centre - true_centre) ** 2 + (size - true_size) ** 2).sum(-1)
        best = torch.where(overlap.amax(-1) > 0, overlap.argmax(-1), distance.argmin(-1))
        responsible = nn.functional.one_hot(best, BOXES) * occupied[..., None]
    matched = 5 * ((boxes - truth) ** 2).sum(-1) + (overlap - confidence) ** 2
    wrong_class = ((nn.functional.one_hot(targets[..., 5].long(), classes.shape[-1]) - classes) ** 2).sum(-1)
    total = (responsible * matched + 0.5 * (1 - responsible) * confidence**2).sum() + (occupied * wrong_class).sum()
    return total / 2 / len(outputs)


class Augmented(torch.utils.data.Dataset):
    """Decoded once and kept in memory; then Darknet's crop, flip and colour change, with OpenCV."""

    def __init__(self, folder: Path, size: int) -> None:
        files = sorted((folder / "images/train").iterdir())
        self.size, self.images = size, [cv2.resize(cv2.imread(str(file)), (size, size)) for file in files]
        texts = ((folder / "labels/train" / f"{file.stem}.txt").read_text() for file in files)
        self.labels = [np.array(text.split(), np.float32).reshape(-1, 5) for text in texts]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.random.uniform(-0.2, 0.2, (2, 2)) + np.array([[0], [1]])
        if random.random() < 0.5:
            low[0], high[0] = high[0], low[0]
        scale = 1 / (high - low)
        matrix = np.column_stack([np.diag(scale), -low * scale * self.size])
        hsv = cv2.cvtColor(cv2.warpAffine(self.images[index], matrix, (self.size,) * 2), cv2.COLOR_BGR2HSV)
        table = (np.arange(256)[None, :, None] * [1, *1.5 ** np.random.uniform(-1, 1, 2)]).clip(0, 255)
        image = cv2.cvtColor(cv2.LUT(hsv, table.astype(np.uint8)), cv2.COLOR_HSV2RGB)

        rows, side = self.labels[index], self.size // 64
        ends = np.sort([((rows[:, 1:3] + sign * rows[:, 3:] / 2 - low) * scale).clip(0, 1) for sign in (-1, 1)], 0)
        position, extent = ends.mean(0) * side, ends[1] - ends[0]
        cell, kept = np.minimum(position, side - 1).astype(int), (extent >= 0.005).all(1)
        targets = np.zeros((side, side, 6), np.float32)
        values = np.column_stack([position - cell, np.sqrt(extent), np.ones(len(rows)), rows[:, 0]])
        targets[cell[kept, 1], cell[kept, 0]] = values[kept]
        return image, targets


def train(job: SimpleNamespace) -> Figures:
    on_gpu = torch.cuda.is_available()
    device, folder = "cuda" if on_gpu else "cpu", Path(job.data)
    torch.backends.cudnn.benchmark = True
    cv2.setNumThreads(0)
    classes = len(yaml.safe_load((folder / "data.yaml").read_text())["names"])
    model = network(job.size // 64, classes).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9, weight_decay=5e-4, fused=True)
    loader = torch.utils.data.DataLoader(
        Augmented(folder, job.size),
        job.batch,
        shuffle=True,
        num_workers=CORES,
        pin_memory=on_gpu,
        persistent_workers=True,
    )

    @torch.compile(disable=not on_gpu)
    def batch_loss(images: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=on_gpu):
            outputs = model(images.permute(0, 3, 1, 2) / 255)
        return loss_of(outputs, targets)

    def epoch() -> None:
        for batch in loader:
            loss = batch_loss(*(part.to(device, non_blocking=True) for part in batch))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        assert loss.isfinite().item()

    figures = steady(job, [seconds(epoch) for _ in range(job.epochs)])
    return figures | peer_memory()


if __name__ == "__main__":
    serve(train)
