"""Folders of pictures to teach from, made from the zoo."""

import cv2
import numpy as np

# When people.mp4 has a visitor, in seconds (model-labelled).
VISITS = [(6, 20), (23, 44), (50, 69), (75, 86), (92, 119), (123, 136)]
HALF_TIME = 69.5
PHOTOGRAPHS = ["burger.jpg", "cat.bmp", "parrot.jpg", "sunflower.bmp", "squat.bmp", "apple.jpg"]


def occupancy(seconds, edge=1.5):
    """None near the start or end of a visit."""
    if any(start + edge < seconds < end - edge for start, end in VISITS):
        return "occupied"
    return None if any(start - edge < seconds < end + edge for start, end in VISITS) else "empty"


def save_room(zoo, folder, tested_every=10):
    """20 frames of each class from the first half in train/, and the second half in test/."""
    numbers = {"train": {}, "test": {}}
    for label in ("empty", "occupied"):
        frames = [n for n in range(1390) if occupancy(n / 10) == label]
        early = [n for n in frames if n / 10 < HALF_TIME]
        for position in np.linspace(0, len(early) - 1, 20).astype(int):
            numbers["train"][early[position]] = label
        numbers["test"] |= dict.fromkeys(frames[len(early) :: tested_every], label)
    video, number = cv2.VideoCapture(str(zoo / "videos/people.mp4")), 0
    while video.grab():
        for part, labels in numbers.items():
            if number in labels:
                save(folder / part / labels[number] / f"{number:04}.jpg", video.retrieve()[1])
        number += 1


def save_crops(zoo, folder, count, seed=0, least=0.2, most=0.5):
    """A class for each photograph, of small, turned and dimmed parts of it."""
    random = np.random.default_rng(seed)
    for name in PHOTOGRAPHS:
        photograph = cv2.imread(str(zoo / "pictures" / name))
        for number in range(count):
            side = int(min(photograph.shape[:2]) * random.uniform(least, most))
            top, left = (random.integers(length - side) for length in photograph.shape[:2])
            part = np.rot90(photograph[top : top + side, left : left + side], random.integers(4))
            dimmed = (part * random.uniform(0.5, 1, 3)).astype(np.uint8)
            save(folder / name.partition(".")[0] / f"{number:03}.jpg", dimmed)


def save(path, picture):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, picture)[1].tobytes())
