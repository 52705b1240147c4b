"""Tune something that is not a kernel: zlib's settings, for the quickest delivery of a file over a network.

python examples/tune_compression.py
"""

import inspect
import timeit
import zlib

import autotune as at

PAYLOAD = inspect.getsource(inspect).encode()
LINK_BYTES_PER_SECOND = 100e6 / 8

STRATEGIES = {
    "default": zlib.Z_DEFAULT_STRATEGY,
    "filtered": zlib.Z_FILTERED,
    "huffman": zlib.Z_HUFFMAN_ONLY,
    "run-length": zlib.Z_RLE,
}
DEFAULT = {"level": 6, "window_bits": 15, "memory_level": 8, "strategy": "default"}


def compress(config):
    compressor = zlib.compressobj(
        level=config["level"],
        wbits=config["window_bits"],
        memLevel=config["memory_level"],
        strategy=STRATEGIES[config["strategy"]],
    )
    return compressor.compress(PAYLOAD) + compressor.flush()


def measure(config):
    """Seconds to compress the payload and send it. A wrong answer raises, which fails the trial."""
    packed = compress(config)
    if zlib.decompress(packed) != PAYLOAD:
        raise ValueError("the payload did not survive")
    compressing = min(timeit.repeat(lambda: compress(config), number=1, repeat=3))
    return compressing + len(packed) / LINK_BYTES_PER_SECOND


def fits_in_memory(config):
    return 2 ** (config["window_bits"] + 2) + 2 ** (config["memory_level"] + 9) <= 256 * 1024


if __name__ == "__main__":
    knobs = {
        "level": range(1, 10),
        "window_bits": range(9, 16),
        "memory_level": range(1, 10),
        "strategy": list(STRATEGIES),
    }
    result = at.search(at.Space(knobs, valid=fits_in_memory), measure, trials=50, first=[DEFAULT])
    print(f"default  {result.trials[0].seconds * 1e3:.2f} ms  {DEFAULT}")
    print(f"tuned    {result.seconds * 1e3:.2f} ms  {result.config}")
