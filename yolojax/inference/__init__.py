"""Running a trained network on images and video."""
