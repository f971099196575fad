"""Run any vision TFLite model, and follow what devices publish. See docs/library.md."""

from agent import __version__

__all__ = ["__version__"]
