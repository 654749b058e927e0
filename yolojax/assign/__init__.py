"""Which of a network's predictions should learn which object. Arrays go in, and arrays come out."""

from yolojax.assign import cells, simota, slots, task_aligned

__all__ = ["cells", "simota", "slots", "task_aligned"]
