"""The supervisor. It never loads OpenCV, numpy or a runtime."""
