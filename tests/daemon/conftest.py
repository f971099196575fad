import cv2
import pytest

from tests.harness.models import colour_classifier, colour_frame


@pytest.fixture
def colours(tmp_path):
    """The `models` and `cameras` of a device that looks at red, green and blue in turn."""
    folder = tmp_path / "pictures"
    folder.mkdir()
    for number, colour in enumerate(("red", "green", "blue")):
        cv2.imwrite(str(folder / f"{number}.png"), colour_frame(colour))
    model = colour_classifier(tmp_path / "colours.tflite")

    def sections(**camera):
        return {
            "models": {"default": {"path": model}},
            "cameras": {"front": {"source": folder, **camera}},
        }

    return sections
