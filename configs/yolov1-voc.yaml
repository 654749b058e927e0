# YOLO as in the paper, on VOC 2007 + 2012. Published: 63.4 mAP (11-point) on VOC 2007 test; not reproduced here.
#   python -m yolojax.train yolov1-imagenet --out runs/trunk
#   python -m yolojax.train yolov1-voc --init runs/trunk --out runs/voc
defaults: false
model: yolov1
size: 448
batch: 64
epochs: 135
data:
  train:
    - {path: "tfds:voc/2007", split: train+validation}
    - {path: "tfds:voc/2012", split: train+validation}
  val:
    - {path: "tfds:voc/2007", split: test}
optimizer: {name: sgd, momentum: 0.9, weight_decay: 0.0005, ema_decay: 0}
# 1e-2 for 75 epochs, 1e-3 for 30 and 1e-4 for 30, after a climb from 1e-3.
schedule: {rate: 0.01, shape: steps, drops: [0.5556, 0.7778], warmup_steps: 600, warmup_rate: 0.001}
augment: {jitter: 0.2, flip: 0.5, hsv: [0, 0.5, 0.5], reciprocal_hsv: true, least_side: 0, least_visible: 0}
logging: {validate_epochs: 5}
