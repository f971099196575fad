"""YAML and JSON text to plain data, within limits."""

import re
from typing import Any, ClassVar

import msgspec
import yaml

from agent.support.errors import InputError, one_line

MAX_DEPTH = 32
MAX_VALUES = 100_000
_TAG = "tag:yaml.org,2002:"


class _YamlLoader(yaml.SafeLoader):
    """Reads scalars as people mean them: `no`, `007` and `12:30` stay text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def __init__(self, text: str, max_values: int = MAX_VALUES) -> None:
        # libyaml is ten times quicker, and its messages are worse.
        quick = max_values > MAX_VALUES and len(text) > MAX_VALUES and yaml.__with_libyaml__
        super().__init__("" if quick else text)
        if quick:
            parser = yaml.CSafeLoader(text)
            for name in ("check_event", "peek_event", "get_event"):
                setattr(self, name, getattr(parser, name))
        self._max_values = max_values
        self._depth = 0
        self._values = 0
        self._expanded_sizes: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _refusal(f"expected at most {MAX_DEPTH} levels of nesting, found more", event)
        if tag := getattr(event, "tag", None):
            raise _refusal(f"expected a plain value, found the tag {tag[:40]!r}", event)
        before = self._values
        node = super().compose_node(parent, index)
        if isinstance(event, yaml.AliasEvent):
            # An alias to a node that is still open has no size yet: it expands for ever.
            self._values += self._expanded_sizes.get(id(node), self._max_values)
        else:
            self._values += 1
            self._expanded_sizes[id(node)] = self._values - before
            if isinstance(node, yaml.MappingNode):
                _refuse_repeated_keys(node)
        if self._values > self._max_values:
            raise _refusal(
                f"expected at most {self._max_values:,} values with aliases expanded, found more",
                event,
            )
        self._depth -= 1
        return node


for _name, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"0|-?[1-9][0-9]{0,18}",
    "float": r"-?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _YamlLoader.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})$"), None)


def _refusal(problem: str, place: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise _refusal(f"expected each key once, found {key.value[:80]!r} again", key)
            seen.add(key.value)


def _check_depth(data: object, name: object) -> None:
    level = [data]
    for _ in range(MAX_DEPTH):
        level = [
            item
            for container in level
            if isinstance(container, dict | list)
            for item in (container.values() if isinstance(container, dict) else container)
        ]
    if level:
        raise InputError(f"{name}: expected at most {MAX_DEPTH} levels of nesting, found more")


def parse_document(text: str, name: object, max_values: int = MAX_VALUES) -> Any:
    """Parse YAML or JSON. The caller bounds the length of `text`."""
    try:
        # JSON goes first: it is far quicker, and YAML refuses the tabs that JSON allows.
        data = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        data = _parse_yaml(text, name, max_values)
    _check_depth(data, name)
    return data


def _parse_yaml(text: str, name: object, max_values: int) -> Any:
    try:
        return _YamlLoader(text, max_values).get_single_data()
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a password.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = (error.problem or "not YAML").replace("character '\\t'", "a tab (use spaces)")
        raise InputError(f"{name}{line}: {one_line(problem)}") from None
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{name}: expected YAML text: {one_line(error, 80)}") from None
