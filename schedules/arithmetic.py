"""Integer arithmetic for cutting extents into tiles."""


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def round_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple


def next_power_of_two(number: int) -> int:
    """The least one that is not below `number`."""
    return 1 << max(number - 1, 0).bit_length()


def previous_power_of_two(number: int) -> int:
    """The greatest one that is not above `number`."""
    return 1 << number.bit_length() - 1


def powers_of_two(lowest: int, highest: int) -> list[int]:
    return [1 << shift for shift in range(highest.bit_length()) if 1 << shift >= lowest]
