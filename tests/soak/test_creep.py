"""50,000 inferences and 200 model swaps in one worker. A shorter soak does its share of them."""

import time

import pytest

from tests.harness.waiting import wait_until
from tests.soak import usage
from tests.soak.length import FULL_SECONDS, SECONDS, TIMEOUT

SHARE = min(1, SECONDS / FULL_SECONDS)
#: The first of them is the warm-up.
SAMPLES = 10
SWAPS_PER_SAMPLE = max(2, round(SHARE * 200 / SAMPLES))
INFERENCES_PER_SAMPLE = round(SHARE * 50_000 / SAMPLES)


@pytest.mark.soak
@pytest.mark.timeout(TIMEOUT)
def test_inferences_and_swaps(make_rig):
    rig = make_rig(probation=0, tune=False, yard_fps=150)
    accounts, began, samples = rig.accounts, time.monotonic(), []
    rig.daemon.start()
    rig.recovers()
    for sample in range(1, SAMPLES + 1):
        for _ in range(SWAPS_PER_SAMPLE):
            model = rig.good_model()
            rig.operator.listener.heard.clear()
            rig.operator.reaches(rig.operator.push_model(model), "active")
            rig.clear_chunks(model)
        due = sample * INFERENCES_PER_SAMPLE
        wait_until(lambda due=due: accounts.count("/result") >= due, f"{due} results", TIMEOUT)
        samples.append(usage.measure(rig.daemon))
    last = rig.recovers()
    rig.close_accounts()

    swaps = len(accounts.models) - len(rig.daemon.config["models"])
    print(
        f"\n{time.monotonic() - began:.0f} s: {accounts.count('/result'):,} inferences, "
        f"{swaps} swaps, {len(accounts.holes())} holes"
    )
    grown = usage.creep(dict.fromkeys(("supervisor", "worker", "state"), samples))
    assert (swaps, last["worker_restarts"]) == (SAMPLES * SWAPS_PER_SAMPLE, 0)
    assert accounts.holes() == []
    assert grown == []
