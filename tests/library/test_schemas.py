"""`edgesight schema`, against real configs and what a real device publishes."""

import functools
import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from jsonschema import Draft202012Validator

from agent.cli.main import edgesight
from agent.config.documents import parse_document
from agent.config.settings import Settings
from agent.config.typed import to_typed
from agent.messages.schemas import NAMES
from agent.support.errors import InputError

ROOT = Path(__file__).parents[2]


@functools.cache
def validator(name):
    return Draft202012Validator(json.loads(CliRunner().invoke(edgesight, ["schema", name]).stdout))


@pytest.mark.parametrize("name", NAMES)
def test_it_is_a_schema_that_javascript_can_read(name):
    Draft202012Validator.check_schema(validator(name).schema)
    assert r"\\Z" not in json.dumps(validator(name).schema)
    assert not validator(name).is_valid([])


def test_the_example_config_and_those_in_the_docs_are_valid():
    texts = [(ROOT / "config.yaml").read_text()]
    for page in (ROOT / "docs").glob("*.md"):
        texts += re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.M | re.S)
    # Tags are Home Assistant's, and an ellipsis stands for a hash.
    documents = [parse_document(text, "a page") for text in texts if not {*"!…"} & {*text}]
    configs = [
        document
        for document in documents
        if isinstance(document, dict) and document.keys() <= {*Settings.__struct_fields__}
    ]
    assert len(configs) > 10
    for config in configs:
        validator("config").validate(config)


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("cameras: {a: {source: 0, resolution: 640x480, motion: yes, flip: Both}}", True),
        ("{cameras: {a: }, mqtt: {protocol: 5, qos: '1', tls: }, web: {port: '80'}}", True),
        ("models: {a: {path: m, classes: cat, labels: [1, b], preprocess: {mean: 0}}}", True),
        ("cameras: {a: {source: 0, max_fsp: 5}}", False),
        ("cameras: {a: {max_fps: 5}}", False),
        ("cameras: {a: {source: 0, rotate: 45}}", False),
        ("cameras: {a b: {source: 0}}", False),
        ("cameras: {a: {source: 0, snapshot: {events: [came]}}}", False),
        ("models: {a: {path: m, threshold: 60}}", False),
        ("mqtt: {keepalive: soon}", False),
        ("camera: {}", False),
    ],
)
def test_the_schema_agrees_with_the_loader(text, valid):
    document = parse_document(text, "the test")
    assert validator("config").is_valid(document) is valid
    if valid:
        to_typed(document, Settings)
    else:
        with pytest.raises(InputError):
            to_typed(document, Settings)


def test_a_variable_may_stand_for_any_value():
    validator("config").validate({"mqtt": {"keepalive": "${K}"}, "device": {"id": "cam-${N}"}})


def test_an_overlay_sets_only_what_a_push_may():
    validator("overlay").validate({"version": 2, "cameras": {"a": {"max_fps": 1, "crop": None}}})
    assert not validator("overlay").is_valid({"version": 2, "cameras": {"a": {"source": "0"}}})
    assert not validator("overlay").is_valid({"version": 2, "mqtt": {}})


def test_what_a_device_publishes_is_valid(porch):
    command = {"id": 1, "name": "trigger"}
    validator("command").validate(command)
    porch.heard.wait("+/+/camera/+/event")
    porch.heard.publish("edgesight/porch/command", command)
    for name, topic in {
        **{name: f"camera/front/{name}" for name in ("result", "event", "summary")},
        **{"state": "state", "reply": "command/reply", "config-status": "config/status"},
    }.items():
        first = porch.heard.wait(f"edgesight/porch/{topic}")
        for message in porch.heard.json(f"edgesight/porch/{topic}"):
            validator(name).validate(message)
        validator(name).validate({**first, "later": 1})
        assert not validator(name).is_valid({**first, "schema": "one"})
