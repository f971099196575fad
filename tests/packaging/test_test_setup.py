"""What a newcomer's `make zoo` and `make test` rely on."""

import hashlib
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from click.testing import CliRunner

from tests.harness.skips import read_reasons, summary
from tests.harness.zoo import NO_ZOO
from zoo import fetch


def test_the_zoo_is_whole_only_once_every_file_has_its_hash(tmp_path):
    served, zoo, sources = tmp_path / "o/r/raw/v1", tmp_path / "zoo", tmp_path / "list.tsv"
    served.mkdir(parents=True)
    rows = [fetch.SOURCES.read_text().splitlines()[0]]
    for name in ("a #1", "changed", "gone"):
        rows.append(f"m/{name}\tMIT\to/r\tv1\t{name}\t{hashlib.sha256(name.encode()).hexdigest()}")
    sources.write_text("\n".join(rows))
    (served / "a #1").write_text("a #1")
    (served / "changed").write_text("other")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        arguments = [str(zoo), "--server", url, "--sources", str(sources)]
        first = CliRunner().invoke(fetch.main, arguments)
        kept = [path.name for path in zoo.rglob("*") if path.is_file()]
        (served / "a #1").unlink()
        for name in ("changed", "gone"):
            (served / name).write_text(name)
        second = CliRunner().invoke(fetch.main, arguments)
        server.shutdown()
    assert (first.exit_code, kept) == (1, ["a #1"])
    assert "expected SHA-256" in first.output and "2 of 3 files are missing" in first.output
    assert second.exit_code == 0, second.output
    assert (zoo / "m/gone").read_text() == "gone" and (zoo / "sources.tsv").exists()


def test_the_last_line_names_what_was_skipped_and_what_mends_it(tmp_path):
    reasons = [NO_ZOO, NO_ZOO, "cc is not installed", "installing needs root"]
    (tmp_path / "test_it.py").write_text(
        f"import pytest\n@pytest.mark.parametrize('why', {reasons})\n"
        "def test(why): pytest.skip(why)"
    )
    command = [sys.executable, "-m", "pytest", "--junitxml=report"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert summary(read_reasons([tmp_path / "report"])) == (
        "Skipped 4 for want of the zoo (2), cc (1), root (1). "
        "To mend it: make zoo && sudo apt install gcc"
    )
    assert summary([]) == "Nothing was skipped."
