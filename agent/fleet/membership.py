"""Which rollout a run continues, and which devices are part of it, from the broker alone."""

from collections.abc import Collection, Iterable

from agent.fleet import history
from agent.fleet.delivery import Delivery


def _rollouts(delivery: Delivery) -> list[str]:
    """Those that have reached the device, newest first."""
    payload = delivery.push.message.payload if delivery.push else delivery.replaced
    return [entry.rollout for entry in history.read(payload or delivery.device.active)]


def _names(deliveries: Iterable[Delivery]) -> list[str]:
    return [delivery.device.name for delivery in deliveries]


def identify(deliveries: Collection[Delivery]) -> tuple[str | None, list[Delivery]]:
    """The id, and the devices that it has already reached. Call it once messages are planned."""
    unsent = [delivery for delivery in deliveries if delivery.planned]
    reached: dict[str, list[Delivery]] = {}
    for delivery in deliveries:
        if delivery.push or delivery.is_active:
            for rollout in _rollouts(delivery)[:1]:
                reached.setdefault(rollout, []).append(delivery)
    if not unsent:
        unfinished = (pair for pair in reached.items() if any(d.open for d in pair[1]))
        return next(unfinished, (None, []))
    had = {rollout for delivery in unsent for rollout in _rollouts(delivery)}
    # The likeliest first, and no more than a few: each costs a hash of every name.
    for rollout in sorted(reached.keys() - had, key=lambda r: -len(reached[r]))[:100]:
        if history.was_for(rollout, _names([*reached[rollout], *unsent])):
            return rollout, reached[rollout]
    return history.new_id(_names(unsent)), []


def proven_models(deliveries: Iterable[Delivery]) -> set[frozenset[str]]:
    return {delivery.models for delivery in deliveries if delivery.is_active}


def standing_failures(deliveries: Collection[Delivery]) -> list[Delivery]:
    """Earlier failures that still halt: their rollout stopped short, or nothing has proved them."""
    failed = [delivery for delivery in deliveries if delivery.push and delivery.failed]
    if not failed:
        return []
    reached: dict[str, list[Delivery]] = {}
    for delivery in deliveries:
        for rollout in set(_rollouts(delivery)):
            reached.setdefault(rollout, []).append(delivery)
    complete = {name for name, all_ in reached.items() if history.was_for(name, _names(all_))}
    unproven = {d.models for d in deliveries if d.planned} - proven_models(deliveries)
    return [d for d in failed if d.models in unproven or complete.isdisjoint(_rollouts(d)[:1])]
