"""YOLO object detectors on JAX and Flax."""
