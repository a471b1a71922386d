"""The layer sizes that a file may ask for."""

from typing import Any

_SWITCHES = ("rectified", "pools_padding", "masks_header", "pads_cut_tile")
_LARGEST_SIZE = 4096


def check_sizes(settings: dict[str, Any], stored_values: int) -> None:
    """Refuse settings that would allocate more than the file holds."""
    sizes = [settings.get(name, 1) for name in ("channels", "width", "hidden")]
    if (
        not all(type(size) is int and 0 < size <= _LARGEST_SIZE for size in sizes)
        or sizes[0] * sizes[1] > stored_values
    ):
        raise ValueError("its layer sizes are out of range")
    cut_off = settings.get("max_bytes")
    if cut_off is not None and not (type(cut_off) is int and sizes[1] <= cut_off < 1 << 40):
        raise ValueError("its cut-off is out of range")
    if not all(type(settings.get(name, False)) is bool for name in _SWITCHES):
        raise ValueError("its settings are malformed")
