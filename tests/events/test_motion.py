import cv2
import numpy as np
import pytest

from agent.video.motion import MotionGate
from tests.harness.cameras import numbered_picture

SCENE = numbered_picture(5, (640, 360))


def openings(images):
    """Which frames, at 10 a second, open a gate that has settled on the scene."""
    gate = MotionGate()
    assert gate.moved(SCENE, 0)
    return [index for index, image in enumerate(images) if gate.moved(image, 1 + index / 10)]


def with_noise(image, sigma, seed):
    noise = np.random.default_rng(seed).normal(0, sigma, (*image.shape[:2], 1))
    return np.clip(image + noise, 0, 255).astype(np.uint8)


def with_object(left, side=24):
    image = SCENE.copy()
    image[200 : 200 + side, left : left + side] = 0
    return image


@pytest.mark.parametrize("sigma", [3, 8, 15])
def test_sensor_noise_is_not_motion_and_does_not_hide_it(sigma):
    assert openings(with_noise(SCENE, sigma, seed) for seed in range(10)) == []
    assert openings([with_noise(with_object(300, 48), sigma, 0)]) == [0]


def test_exposure_swings_are_not_motion():
    gains = 1 + 0.35 * np.sin(np.arange(40) / 3)
    assert openings(cv2.convertScaleAbs(SCENE, alpha=gain) for gain in gains) == []
    assert openings(cv2.add(SCENE, (step,) * 3) for step in range(-30, 30, 3)) == []


def test_a_light_switched_off_is():
    assert openings([SCENE // 4]) == [0]


def test_a_small_object_opens_the_gate_until_just_after_it_stops():
    assert openings([SCENE] * 3 + [with_object(300)] * 20) == [3, 4, 5, 6, 7, 8]


def test_slow_creeping_adds_up():
    assert openings(with_object(300 + step // 2) for step in range(80))[-1] > 50


def test_a_still_scene_is_looked_at_every_ten_seconds():
    assert openings([SCENE] * 200) == [90, 190]
