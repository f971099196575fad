import pytest

from agent.config.model import ModelSettings
from agent.config.settings import InferenceSettings
from agent.model.loading import load_model
from tests.harness.models import colour_classifier


@pytest.mark.parametrize(
    ("beside", "warned"), [("0 red\n1 green\n2 blue\n", False), ("rouge\nvert\nbleu\n", True)]
)
def test_a_file_that_loses_to_the_models_own_labels_is_named(tmp_path, beside, warned):
    path = colour_classifier(tmp_path / "model.tflite")
    (tmp_path / "labels.txt").write_text(beside)
    spec = load_model(ModelSettings(path=str(path)), InferenceSettings(tune=False), tmp_path).spec
    assert spec.labels == ("red", "green", "blue")
    assert any("labels: labels.txt" in warning for warning in spec.warnings) == warned
