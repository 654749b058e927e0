"""Which of a network's predictions should learn which object. Arrays go in, and arrays come out."""
