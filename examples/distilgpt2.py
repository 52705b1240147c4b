"""Generate text with an unchanged distilgpt2, in eager PyTorch and through the autotune backend.

    python examples/distilgpt2.py [--attention eager] [--prompt-tokens N] [--new-tokens N] [--rounds N]

It needs `transformers`, and downloads the model from Hugging Face on the first run.
"""

import argparse
import statistics
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
TEXT = "A compiler turns a program that people can read into one that a machine can run. "


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--attention", choices=["sdpa", "eager"], default="sdpa", help="eager has a softmax")
    parser.add_argument("--prompt-tokens", type=int, default=256)
    parser.add_argument("--new-tokens", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation=options.attention)
    prompt = tokenizer(
        TEXT * options.prompt_tokens, truncation=True, max_length=options.prompt_tokens, return_tensors="pt"
    )
    forwards = {"PyTorch": model.forward, "autotune": torch.compile(model.forward, backend="autotune")}

    def generate(name):
        model.forward = forwards[name]
        count = options.new_tokens
        return model.generate(
            **prompt, min_new_tokens=count, max_new_tokens=count, pad_token_id=tokenizer.eos_token_id
        )

    before, after = map(generate, forwards)  # which also compiles
    if not torch.equal(before, after):
        sys.exit("The two generated different tokens.")
    print(f"Both generate {tokenizer.decode(after[0, options.prompt_tokens :])!r}")

    seconds = {name: [] for name in forwards}
    for _ in range(options.rounds):  # in turn, so that a drifting machine slows both alike
        for name, times in seconds.items():
            start = time.perf_counter()
            generate(name)
            times.append(time.perf_counter() - start)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, median in medians.items():
        print(f"{name:9} {median * 1e3:7.1f} ms  {medians['PyTorch'] / median:.2f}x")


if __name__ == "__main__":
    main()
