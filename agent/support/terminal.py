"""Text from files and devices, made safe to show."""


def printable(text: object, limit: int | None = None) -> str:
    """Text that cannot drive a terminal, cut after `limit` characters."""
    whole = str(text)
    shown = "".join(character if character.isprintable() else "?" for character in whole[:limit])
    return shown if len(shown) == len(whole) else f"{shown}…"
