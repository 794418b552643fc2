"""Amounts of memory in words, and counts of tiles, for the device and the host alike."""

#: The threads that a card runs in step.
WARP = 32


def pieces(count: int, each: int) -> int:
    """How many of size `each` it takes to cover `count`."""
    return -(-count // each)


def bytes_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.3g} EiB"
