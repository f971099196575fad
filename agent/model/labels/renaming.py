"""The `rename` setting: other names for a model's classes."""

from collections.abc import Iterable, Mapping

from agent.model.labels.matching import indices_of
from agent.support.errors import InputError


def renamed(labels: tuple[str, ...], rename: Mapping[str, str]) -> tuple[str, ...]:
    """Each class is renamed once, so two may swap names."""
    if not labels:
        raise InputError("rename: expected a model with labels, found none; set `labels`")
    if blank := [old for old, new in rename.items() if not new.strip()]:
        raise InputError(f"rename: expected a name for {blank[0]!r}, found spaces")
    olds: dict[str, list[str]] = {}
    for old, new in rename.items():
        olds.setdefault(new.strip(), []).append(old)
    names: dict[int, str] = {}
    for new, group in olds.items():
        for index in indices_of(group, labels, "rename"):
            if names.setdefault(index, new) != new:
                raise InputError(
                    f"rename: expected one name for {labels[index]!r}, "
                    f"found {names[index]!r} and {new!r}"
                )
    return tuple(names.get(index, label) for index, label in enumerate(labels))


def indices_by_either_name(
    wanted: Iterable[str], own: tuple[str, ...], new: tuple[str, ...], setting: str
) -> frozenset[int]:
    """The classes that have these names, before renaming or after."""
    if own == new:
        return indices_of(wanted, own, setting)
    return frozenset(index % len(own) for index in indices_of(wanted, own + new, setting))
