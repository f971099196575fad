"""Fuzzes one target: python -m tests.fuzz.campaign TARGET CORPUS [LIBFUZZER-OPTION...]

Each needs a new process, since atheris ends the one that it runs in.
"""

import sys
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["agent"], enable_loader_override=False):
    from tests.fuzz.seeds import seeds
    from tests.fuzz.targets import run

name, corpus = sys.argv[1], Path(sys.argv[2])
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(seeds(name)):
    (corpus / f"seed-{number}").write_bytes(seed)
atheris.Setup(sys.argv[1:], partial(run, name))
atheris.Fuzz()
