"""How long the soak runs, and from which seed."""

import os

FULL_SECONDS = 1200
SECONDS = float(os.environ.get("EDGESIGHT_SOAK_SECONDS", FULL_SECONDS))
SEED = int(os.environ.get("EDGESIGHT_SOAK_SEED", 1))
#: Waits have their own limits; this one only keeps pytest's default from ending a long run.
TIMEOUT = 3 * SECONDS + 1200
