"""edgesight: camera to MQTT through any vision TFLite model."""

import sys

from agent.moved import Finder

__version__ = "0.2.0"

sys.meta_path.insert(0, Finder)
