"""The page in headless Chromium. Screenshots stay in each test's temporary folder."""

import shlex

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from agent.config.camera import CameraSettings
from agent.config.documents import parse_document
from agent.config.loading import parse_assignments
from agent.config.typed import to_typed
from agent.messages.payloads import Summary
from agent.messages.worker import Observed
from tests.harness.device import make_event
from tests.harness.programs import edgesight, need_program
from tests.harness.waiting import PATIENCE, free_port

MARKUP = '<img src=x onerror="document.title=1"><b>' + "bold" * 20
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
TOKEN = "a long enough token"

expect.set_options(timeout=PATIENCE * 1000)


def jpeg(width, height):
    return cv2.imencode(".jpg", np.full((height, width, 3), 110, np.uint8))[1].tobytes()


@pytest.fixture(scope="module")
def browser():
    chromium = need_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def device(serve):
    cameras = {"front": {"source": 0, "crop": [0.2, 0, 0.6, 1]}, "007": {"source": 1}}
    device = serve({"token": TOKEN}, cameras=cameras)
    device.pictures = {"annotated": jpeg(256, 360), "uncropped": jpeg(640, 360)}
    return device


@pytest.fixture
def visit(browser, device, tmp_path):
    pages, errors, requests = [], [], []
    address = f"http://127.0.0.1:{device.port}/"

    def visit(**options):
        page = browser.new_page(http_credentials={"username": "", "password": TOKEN}, **options)
        pages.append(page)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        expect(page.locator("#picture")).to_be_visible()
        return page

    yield visit
    for page in pages:
        page.screenshot(path=tmp_path / "page.png", full_page=True)
        page.close()
    assert errors == []
    assert all(url.removeprefix("blob:").startswith(address) for url in requests)


def choose(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    expect(page.locator("#picture")).to_be_visible()


def at(page, x, y):
    page.locator("#picture").scroll_into_view_if_needed()
    box = page.locator("#picture").bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def drag(page, start, end):
    page.mouse.move(*at(page, *start))
    page.mouse.down()
    page.mouse.move(*at(page, *end), steps=3)
    page.mouse.up()


def drawn(page, camera="front"):
    """The camera settings that the YAML gives. The push command must say the same."""
    document = parse_document(page.locator("#yaml").text_content(), "the page")
    assert parse_assignments(shlex.split(page.locator("#push").text_content())[-1:]) == document
    return to_typed({"source": 0, **document["cameras"][camera]}, CameraSettings)


def near(expected):
    return pytest.approx(np.array(expected), abs=0.01)


def test_drawing_with_a_mouse(visit, device):
    page = visit()
    choose(page, "Zone")
    for corner in (0.1, 0.2), (0.8, 0.2), (0.5, 0.5), (0.995, 0.995), (0.3, 0.9):
        page.mouse.click(*at(page, *corner))
    choose(page, "Undo")
    drag(page, (0.5, 0.5), (0.7, 0.6))
    page.get_by_label("Name").fill("steps")
    assert np.array(drawn(page).zones["steps"]) == near(
        [[0.1, 0.2], [0.8, 0.2], [0.7, 0.6], [1, 1]]
    )
    page.get_by_label("Name").fill("it's")
    expect(page.locator("#warning")).to_be_visible()
    expect(page.locator("#yaml")).to_be_hidden()

    choose(page, "Crop")
    assert page.locator("#picture").evaluate("picture => picture.naturalWidth") == 640
    drag(page, (0.75, 0.9), (0.25, 0.1))
    assert np.array(drawn(page).crop) == near([0.25, 0.1, 0.75, 0.9])

    choose(page, "007")
    choose(page, "Line")
    drag(page, (0.9, 0.5), (0.1, 0.4))
    assert np.array(drawn(page, "007").lines["line1"]) == near([[0.9, 0.5], [0.1, 0.4]])
    assert ("007", "annotated") in device.pictures_taken


def test_a_phone_draws_by_touch_and_shows_markup_as_text(visit, device, loop):
    device.problems.set("model default", MARKUP)
    device.summaries["front"] = Summary(available=True, time="", counts={MARKUP: 2})
    events = [make_event("changed", MARKUP, previous=MARKUP)]
    loop.call(device.on_observed[0], Observed(camera="front", events=events))
    page = visit(**PHONE)
    for panel in ("#problems", "#scene", "#events"):
        expect(page.locator(panel)).to_contain_text(MARKUP)
    assert page.locator("b, img[src=x]").count() == 0
    assert page.title() == "porch · edgesight"

    choose(page, "Zone")
    corners = [[0.2, 0.2], [0.8, 0.2], [0.5, 0.8]]
    for corner in corners:
        page.touchscreen.tap(*at(page, *corner))
    assert np.array(drawn(page).zones["zone1"]) == near(corners)

    choose(page, "Crop")
    finger = page.context.new_cdp_session(page)
    for kind, places in ("Start", [(0.2, 0.9)]), ("Move", [(0.6, 0.2)]), ("End", []):
        points = [dict(zip("xy", at(page, *place), strict=True)) for place in places]
        finger.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    assert np.array(drawn(page).crop) == near([0.2, 0.2, 0.6, 0.9])
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_it_rests_when_hidden_and_says_when_the_picture_is_stale(visit, device, loop):
    page = visit()
    hide = """hidden => {
        Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(hide, True)
    taken = len(device.pictures_taken)
    page.wait_for_timeout(1500)
    assert len(device.pictures_taken) <= taken + 1, "only a request under way may finish"

    device.pictures.clear()
    page.evaluate(hide, False)
    expect(page.locator("#notice")).to_have_text("camera front gives no frames")
    loop.cancel(device.server)
    expect(page.locator("#health")).to_have_text("Unreachable")


def test_a_real_device_is_aimed_from_its_page(browser, zoo, broker, make_daemon, tmp_path):
    port, listener = free_port(), broker.subscriber()
    assert edgesight("keygen", "-o", tmp_path, "--no-password").returncode == 0
    daemon = make_daemon(
        broker,
        web={"port": port},
        updates={"trusted_keys": [tmp_path / "edgesight.pub"], "probation": 0},
        models={"default": {"path": zoo / "models/person-gray", "labels": ["nobody", MARKUP]}},
        cameras={"front": {"source": zoo / "pictures/grace_hopper.bmp", "loop": True}},
    ).start()
    results = daemon.topic("camera/front/result")
    width, height = listener.wait(results)["size"]
    with browser.new_page(**PHONE) as page:
        page.goto(f"http://127.0.0.1:{port}/")
        for panel in ("#scene", "#events"):
            expect(page.locator(panel)).to_contain_text(MARKUP)
        expect(page.locator("#health")).to_have_text("Healthy")
        expect(page.locator("#picture")).to_have_js_property("naturalWidth", width)
        assert page.locator("b, img[src=x]").count() == 0
        metrics = page.request.get(f"http://127.0.0.1:{port}/metrics").text()
        assert 'edgesight_camera_up{camera="front"} 1.0' in metrics

        choose(page, "Crop")
        drag(page, (0.25, 0.25), (0.75, 0.5))
        _, *command = shlex.split(page.locator("#push").text_content())
        pushed = edgesight(*command, "--broker", broker.url, cwd=tmp_path)
        assert pushed.returncode == 0, pushed.stderr
        size = listener.wait(results, lambda result: result["config_version"] == 1)["size"]
        assert size == pytest.approx([width / 2, height / 4], abs=4)
        choose(page, "Watch")
        expect(page.locator("#picture")).to_have_js_property("naturalWidth", size[0])
        page.screenshot(path=tmp_path / "page.png", full_page=True)
