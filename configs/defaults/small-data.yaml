# What `--model` gets without a recipe: settings for a few hundred images.
# Each entry applies to the models whose name or head one of its patterns matches, and later entries win.
# `fine_tuning` applies with --init, or with an ImageNet trunk.

"*":
  batch: 16
  optimizer: {name: adamw, weight_decay: 0.05, clip: 1.0}
  schedule: {shape: linear, final: 0.02, warmup_share: 0.06}
  augment: {flip: 0.5}

"GridHead ClassifierHead":
  size: 448
  epochs: 50
  schedule: {rate: 1.0e-3}
  augment: {jitter: 0.2, hsv: [0, 0.5, 0.5], reciprocal_hsv: true}

"yolov1 yolov1-fast yolov1-classifier yolov1-fast-classifier":  # no batch norm
  schedule: {rate: 1.0e-4}

"yolov1-resnet*":
  fine_tuning:  # as is usual in detection, the first stage keeps its ImageNet features
    freeze: [trunk.stem, trunk.stages.0]
    optimizer: {rate_factors: {trunk: 0.5}}

"ClassifierHead":
  size: 224
  augment: {least_visible: 0}

"yolov1-mini*":  # the shapes benchmark
  size: 64
  batch: 32
  epochs: 3
  schedule: {rate: 8.0e-3}
  augment: {jitter: 0.05, hsv: [0, 0, 0]}

"AnchorHead PointHead":
  size: 640
  typical_epochs: 60
  optimizer: {name: muon}
  schedule: {rate: 4.0e-3}
  augment: {mosaic: 1.0, close_mosaic: 0.25, zoom: [0.5, 1.5], translate: 0.1, hsv: [0.015, 0.7, 0.4], trim_padding: true}
  fine_tuning:  # a few hundred steps: a short memory, and milder augmentation
    typical_epochs: 14
    optimizer: {momentum: 0.75, weight_decay: 0, ema_share: 0.25}
    schedule: {rate: 1.0e-3, final: 0.35}  # the average settles what the rate leaves
    augment: {mosaic: 0.5, close_mosaic: 6, zoom: [0.75, 1.25], hsv: [0.005, 0.3, 0.15]}
    transfer: {keep_statistics: true, cautious: true, fresh_factor: 3, new_class_factor: 20}

"PointHead":
  loss: {small_objects: true}
  fine_tuning:
    loss: {balance: 0.7}

"yolov8-* gelan-* yolov9-*":
  fine_tuning:  # the stem's gradient is a tenth of a step
    freeze: [backbone.downs.0]

"AnchorHead":
  schedule: {rate: 6.0e-3}
  # Small batches of similar objects leave some levels a match or two, whose noise would drown the others.
  loss: {obj: 1.0, cls: 1.0, equal_matches: true}
  fine_tuning:
    schedule: {rate: 1.0e-3}

"yolov7-w6 yolov7-e6 yolov7-d6 yolov7-e6e":
  size: 1280
