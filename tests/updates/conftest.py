import pytest

from tests.harness.broker import Broker
from tests.updates.site import Site


@pytest.fixture
def make_site(tmp_path, make_broker):
    """Makes a device, not yet started; the arguments are its `updates` settings."""
    made = []

    def make(persistence=False, **updates):
        broker = make_broker(persistence=persistence).start()
        made.append(Site(tmp_path / f"site-{len(made)}", broker, **updates))
        return made[-1]

    yield make
    for site in made:
        site.close()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A running device that a module's tests share."""
    folder = tmp_path_factory.mktemp("site")
    broker = Broker(folder).start()
    site = Site(folder / "device", broker, max_download_mb=4, test_memory_mb=300)
    try:
        site.start()
        yield site
    finally:
        broker.close()
        site.close()
