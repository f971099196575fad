"""What a worn card does to a file."""


def zero_middle(path):
    """Zeroes up to 4 KiB in place, so that the size stays."""
    size = path.stat().st_size
    with path.open("r+b") as file:
        file.seek(size // 2)
        file.write(bytes(min(4096, size - size // 2)))
