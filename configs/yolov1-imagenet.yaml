# The paper's first stage: its 20-layer trunk as an ImageNet classifier. Published: 88% top-5; not reproduced here.
# The paper gives no schedule for this stage, so this one is a common choice.
#   python -m yolojax.train yolov1-imagenet --out runs/trunk
defaults: false
model: yolov1-classifier
size: 224
batch: 256
epochs: 90
data:
  train: [{path: "tfds:imagenet2012", split: train}]
  val: [{path: "tfds:imagenet2012", split: validation}]
optimizer: {name: sgd, momentum: 0.9, weight_decay: 0.0005}
schedule: {rate: 0.01, shape: cosine, final: 0, warmup_epochs: 2}
augment: {jitter: 0.2, zoom: [1, 1.5], flip: 0.5, hsv: [0, 0.5, 0.5], reciprocal_hsv: true, least_visible: 0}
logging: {validate_epochs: 1}
