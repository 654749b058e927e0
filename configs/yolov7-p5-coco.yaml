# The published recipe for yolov7 and yolov7-x, from scratch. Published for yolov7: 51.2 AP; not reproduced here.
# Paste-in and the refitting of boxes need polygons and are left out, so expect a somewhat lower score.
#   python -m yolojax.train yolov7-p5-coco --out runs/coco
defaults: false
model: yolov7
size: 640
batch: 128
epochs: 300
data:
  train: [{path: "tfds:coco/2017", split: train}]
  val: [{path: "tfds:coco/2017", split: validation}]
optimizer: {name: nesterov, momentum: 0.937, weight_decay: 0.0005, nominal_batch: 64, ema_ramp: 2000}
schedule:
  rate: 0.01
  shape: cosine
  final: 0.1
  by_epoch: true
  warmup_epochs: 3
  warmup_steps: 1000
  warmup_bias_rate: 0.1
  warmup_momentum: 0.8
augment:
  mosaic: 1
  nine_share: 0.2
  mixup: 0.15
  mixup_beta: 8
  zoom: [0.1, 2.0]
  translate: 0.2
  flip: 0.5
  hsv: [0.015, 0.7, 0.4]
  most_aspect: 20
logging: {validate_epochs: 1}
