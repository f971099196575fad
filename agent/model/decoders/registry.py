"""The old place of `make_decoder`."""

from agent.model.families.registry import make_decoder

__all__ = ["make_decoder"]
