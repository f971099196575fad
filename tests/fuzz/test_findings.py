"""Replays what the fuzzer has found, and checks that its seeds still reach the parsers."""

import pytest

from tests.fuzz.seeds import seeds
from tests.fuzz.targets import FINDINGS, TARGETS, run


@pytest.mark.parametrize("path", sorted(FINDINGS.iterdir()), ids=lambda path: path.name)
def test_a_finding_is_taken_or_refused_cleanly(path):
    run(path.name.partition("-")[0], path.read_bytes())


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_are_valid_input(name):
    taken = [run(name, seed) for seed in seeds(name)]
    assert any(taken)
