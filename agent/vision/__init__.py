"""The worker, which owns the cameras and the accelerator."""
