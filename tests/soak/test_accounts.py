"""The soak's own bookkeeping must be able to fail."""

from agent.messages.payloads import timestamp
from tests.soak.accounts import Accounts


def test_a_hole_is_excused_only_in_the_last_second_before_a_kill():
    accounts = Accounts()
    for boot in ("killed", "stopped"):
        for seq in (1, 2, 2, 5, 98, 100):
            time = timestamp(1000 + seq / 10)
            accounts.enter("r", {"boot": boot, "seq": seq, "time": time, "model": {"sha256": ""}})
    accounts.kills["killed"] = 1010.5
    lost = ["0 to 0", "3 to 4", "6 to 97"]
    assert accounts.holes() == [
        *(f"r of killed: {numbers}" for numbers in lost),
        *(f"r of stopped: {numbers}" for numbers in (*lost, "99 to 99")),
    ]
    assert (accounts.count(), accounts.duplicates) == (10, 2)
    assert accounts.silence_before_kills("r") == [0.5]
