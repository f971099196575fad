"""State written by an earlier release must open in this one. Never regenerate the fixture."""

import json
import shutil
from pathlib import Path

from agent.fleet.keys import read_secret_key
from tests.harness.programs import edgesight
from tests.updates import models
from tests.updates.site import id_of

FIXTURE = Path(__file__).parents[1] / "fixtures" / "state-v1"


def test_format_1_opens_whole_in_another_place(make_site):
    site = make_site()
    shutil.copytree(FIXTURE, site.folder, dirs_exist_ok=True)
    stored = json.loads((site.store / "state.json").read_text())
    site.daemon.start()

    live = site.result(lambda result: not result.get("delayed"))
    assert (live["config_version"], live["results"][0]["label"]) == (2, "rouge")
    kept = [result for result in site.results() if result["boot"] != live["boot"]]
    assert [result["seq"] for result in kept] == [0, 1, 2]
    assert all(result["delayed"] for result in kept)
    site.state(lambda state: state["health"] == "ok")
    for which in ("active", "previous"):
        assert site.retained(f"config/{which}").decode() == stored[which]["envelope"]
    status = site.statuses()[-1]
    assert (status["state"], status["highest_version"]) == ("rejected", 3)
    assert edgesight("check", "-c", site.daemon.config_path).returncode == 0

    # The stored key still signs, and the previous overlay's model is still in the store.
    site.key, site.version = read_secret_key(site.folder / "edgesight.secret", input), 3
    previous = json.loads(json.loads(stored["previous"]["envelope"])["document"])
    push = site.push(models=previous["models"])
    assert site.reaches(push, "active")["active_id"] == id_of(push)
    assert site.result()["results"][0]["label"] == models.COLOURS[0]
