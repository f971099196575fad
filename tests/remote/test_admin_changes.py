"""Remote requests follow what an admin key changes while the device runs."""

import pytest

from agent.fleet.keys import write_key_pair
from tests.harness.models import blob_detector, blob_frame
from tests.harness.programs import edgesight
from tests.teach.pictures import save


@pytest.mark.slow
def test_permissions_and_keys_change_at_once(broker, make_daemon, tmp_path):
    def run(key, *arguments):
        options = ("--key", f"{key}/edgesight.key", "--broker", broker.url)
        done = edgesight(*arguments, *options, cwd=tmp_path)
        return done.returncode, done.stdout + done.stderr

    for name in ("admin", "old", "new"):
        write_key_pair(tmp_path / name)
    save(tmp_path / "view.png", blob_frame((20, 20, 90, 90)))
    daemon = make_daemon(
        broker,
        updates={
            "trusted_keys": [tmp_path / "old/edgesight.pub"],
            "admin_keys": [tmp_path / "admin/edgesight.pub"],
        },
        models={"default": {"path": blob_detector(tmp_path / "blob.tflite")}},
        cameras={"front": {"source": tmp_path / "view.png", "loop": True}},
    )
    heard = broker.subscriber()
    daemon.start()
    heard.wait(daemon.topic("camera/front/result"))
    assert "add logs to updates.allow" in run("old", "remote", "porch", "logs")[1]
    assert not (daemon.state_dir / "log").exists()

    status, said = run("admin", "configure", "porch", "--set", "updates.allow=[logs]")
    assert status == 0, said
    assert '"name":"logs"' in run("old", "remote", "porch", "logs")[1]

    rotation = ("--add", "new/edgesight.pub", "--revoke", "old/edgesight.pub")
    status, said = run("admin", "keys", "rotate", "porch", *rotation)
    assert status == 0, said
    assert "not trusted" in run("old", "remote", "porch", "logs")[1]
    assert run("new", "remote", "porch", "logs")[0] == 0
    status, said = run("new", "push", "porch", "--set", "cameras.front.save=true")
    assert (status, "updates.allow has pictures" in said) == (1, True), said
