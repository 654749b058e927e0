# The published recipe for yolov7-tiny, less paste-in. Published with SiLU: 38.7 AP; not reproduced here.
#   python -m yolojax.train yolov7-tiny-coco --model yolov7-tiny-silu --out runs/coco
extends: yolov7-p5-coco
model: yolov7-tiny
loss: {obj: 1.0, cls: 0.5}
schedule: {final: 0.01}
augment: {mixup: 0.05, zoom: [0.5, 1.6], translate: 0.1}
