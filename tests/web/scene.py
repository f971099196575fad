"""What the tests in both browsers share."""

import numpy as np
import pytest

DESK = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
TOKEN = "a long enough token"
RULES = {"labels": ["it's a cat"], "loiter": 30}
FRONT = {
    "source": 0,
    "crop": [0.2, 0, 0.6, 1],
    "zones": {"zone1": {"points": [[0.25, 0.5], [1, 0.5], [1, 0.9], [0.25, 0.9]], **RULES}},
    "lines": {"gate": [[0, 0.2], [1, 0.2]]},
    "privacy": {"window": [[0.8, 0], [1, 0], [1, 0.2]]},
}


def near(expected):
    return pytest.approx(np.array(expected), abs=0.012)
