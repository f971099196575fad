"""Operators' options, between the file's tables and a dictionary."""

from typing import Any

from agent.tflite.schema import OPTIONS
from agent.tflite.tables import FlatTable

MAX_CUSTOM_OPTIONS = 64
MAX_CUSTOM_OPTIONS_BYTES = 4096  # longer ones hold a compiled program, not settings


def read_builtin_options(
    name: str, code: int, table: FlatTable | None
) -> tuple[dict[str, Any], bool]:
    """An operator's options, and whether they hold all that the file says."""
    if table is None:
        return {}, True
    layout = OPTIONS.get(name)
    if layout is None or layout.code != code:
        return {}, not table.has_fields_from(0)
    options: dict[str, Any] = {}
    complete = not table.has_fields_from(len(layout.fields))
    for slot, option in enumerate(layout.fields):
        if option.kind == "[i":
            if table.field(slot):
                options[option.name] = table.numbers(slot, "i")
        elif option.kind:
            value = table.scalar(slot, option.kind, option.default)
            if option.rare and value == option.default:
                continue
            if option.names:
                known = 0 <= value < len(option.names)
                complete &= known
                value = option.names[value] if known else str(value)
            options[option.name] = bool(value) if option.kind == "?" else value
    return options, complete


def read_custom_options(content: bytes) -> dict[str, Any]:
    """The numbers and flags of a FlexBuffers map; custom options in any other form give none."""
    if not 0 < len(content) <= MAX_CUSTOM_OPTIONS_BYTES:
        return {}
    from flatbuffers import flexbuffers

    try:
        entries = flexbuffers.GetRoot(content).AsMap
        if len(entries) > MAX_CUSTOM_OPTIONS:
            return {}
        keys, values = entries.Keys, entries.Values
        pairs = ((keys[index].AsKey, values[index]) for index in range(len(entries)))
        return {key: value.Value for key, value in pairs if value.IsNumeric or value.IsBool}
    except Exception:  # the library trusts its input, and fails in many ways on other bytes
        return {}
