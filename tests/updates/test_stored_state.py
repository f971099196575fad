"""A device's folder as release 0.1 wrote it must open in every later one. Never regenerate it.

It holds two overlays that took effect and one that was rejected, their files, three results that
never reached a broker, and the operator's key pair, whose password is "fixture".
"""

import json
import shutil
from pathlib import Path

from agent.fleet.keys import read_secret_key
from tests.harness.programs import edgesight

FIXTURE = Path(__file__).parents[1] / "fixtures" / "state-v1"


def test_format_1_opens_whole_in_another_place(make_site):
    site = make_site()
    shutil.copytree(FIXTURE, site.folder, dirs_exist_ok=True)
    stored = json.loads((site.store / "state.json").read_text())
    site.daemon.env["BROKER_URL"] = site.broker.url
    site.daemon.start()

    live = site.listener.wait(site.topic("camera/front/result"), lambda r: not r.get("delayed"))
    assert (live["config_version"], live["results"][0]["label"]) == (2, "rouge")
    kept = [result for result in site.results() if result["boot"] != live["boot"]]
    assert [(result["seq"], result["delayed"]) for result in kept] == [(n, True) for n in range(3)]
    assert site.state(lambda state: state["health"] == "ok")["outbox"]["dropped"] == 0
    for which in ("active", "previous"):
        assert site.retained(f"config/{which}").decode() == stored[which]["envelope"]
    status = site.statuses()[-1]
    assert (status["state"], status["highest_version"]) == ("rejected", 3)
    assert [push["version"] for push in status["earlier"]] == [2, 1]
    checked = edgesight("check", "-c", site.daemon.config_path, env=site.daemon.env)
    assert (checked.returncode, "cameras.front.max_fps" in checked.stdout) == (0, True)

    # The stored key still signs, and the previous overlay's files need no broker.
    site.key, site.version = read_secret_key(site.folder / "edgesight.secret", lambda: "fixture"), 3
    previous = json.loads(json.loads(stored["previous"]["envelope"])["document"])
    site.reaches(site.push(models=previous["models"]), "active")
    assert site.result(lambda r: r["config_version"] == 4)["results"][0]["label"] == "red"
