import subprocess

import pytest

from tests.newcomer.debian import Debian
from tests.newcomer.pages import Section
from tests.newcomer.surroundings import Broker, Cameras, install_tools, serve_catalogue
from tests.system.container import REPOSITORY, lacking


def clone_in_debian(folder):
    """A clone has what is committed, and nothing else."""
    if reason := lacking():
        pytest.exit(reason, 1)
    debian = Debian(folder / "root")
    try:
        debian.boot()
        bundle = ["bundle", "create", "--quiet", debian.path("/srv/edgesight.bundle"), "HEAD"]
        subprocess.run(["git", "-C", REPOSITORY, *bundle], check=True)
        debian.run("git -c advice.detachedHead=false clone -q /srv/edgesight.bundle edgesight")
        debian.folder += "/edgesight"
        yield debian
    finally:
        debian.halt()


@pytest.fixture
def bare(tmp_path):
    yield from clone_in_debian(tmp_path)


@pytest.fixture(scope="session")
def laptop(zoo, tmp_path_factory):
    yield from clone_in_debian(tmp_path_factory.mktemp("newcomer"))


@pytest.fixture(scope="session")
def demo(laptop):
    """The output of the README's first command. Later commands find the environment active."""
    readme = Section("README.md")
    output = laptop.run(readme.blocks("sh")[0], online=True)
    laptop.environment["PATH"] = laptop.run(f"{readme.command('. ')}; echo $PATH").strip()
    return output


@pytest.fixture(scope="session")
def cameras(laptop, demo, zoo):
    install_tools(laptop)
    serve_catalogue(laptop, zoo)
    return Cameras(laptop)


@pytest.fixture
def mosquitto(laptop, cameras):
    """A new broker. Whatever the test leaves running stops before it."""
    broker = Broker(laptop)
    with laptop.interrupting():
        yield broker
    broker.stop()


@pytest.fixture
def empty_folder(laptop, cameras, request):
    clone = laptop.folder
    laptop.run("rm -rf ~/.local/state")
    laptop.folder = laptop.run(f"mkdir ~/{request.node.name}; cd $_; pwd").strip()
    yield
    laptop.folder = clone
