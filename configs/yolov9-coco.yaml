# The published recipe for yolov9-{t,s,m,c,e} and gelan-*, from scratch. Published for c: 53.0 AP; not reproduced here.
# Polygon copy-paste and the refitting of boxes to polygons are left out, so expect a somewhat lower score.
#   python -m yolojax.train yolov9-coco --model yolov9-c --out runs/coco
defaults: false
model: yolov9-c
size: 640
batch: 128
epochs: 500
patience: 100
data:
  train: [{path: "tfds:coco/2017", split: train}]
  val: [{path: "tfds:coco/2017", split: validation}]
optimizer: {name: nesterov, momentum: 0.937, weight_decay: 0.0005, nominal_batch: 64, clip: 10, ema_ramp: 2000}
schedule:
  rate: 0.01
  shape: linear
  final: 0.01
  by_epoch: true
  warmup_epochs: 3
  warmup_steps: 100
  warmup_bias_rate: 0.1
  warmup_momentum: 0.8
augment: {mosaic: 1, close_mosaic: 15, mixup: 0.15, zoom: [0.1, 1.9], translate: 0.1, flip: 0.5, hsv: [0.015, 0.7, 0.4]}
logging: {validate_epochs: 1}
