#!/usr/bin/env bash
# Check and measure everything that needs a real GPU. A second run with
# the same folder carries on with the benchmark. It needs PyTorch and compute-sanitizer.
#
# usage: tools/measure_gpu.sh FOLDER
set -euo pipefail
mkdir -p "${1:?give a folder for the results}"
results=$(realpath "$1")
cd "$(dirname "$0")/.."

python -m pytest -q -n auto tests/gpu/test_*hardware.py tests/test_contract_*.py -k "hardware or cuda" |
    tee "$results/tests.txt"
for tool in memcheck racecheck; do
    AUTOTUNE_TEST_CASES=45 compute-sanitizer --tool "$tool" --error-exitcode 1 \
        python -m pytest -q tests/gpu/test_hardware.py -k random_call | tee "$results/$tool.txt"
done

python -m autotune model collect --device cuda --seconds 170
python -m autotune model evaluate --device cuda | tee "$results/model.txt"
python -m benchmarks.ranking --device cuda | tee "$results/ranking.txt"
python -m benchmarks.prediction --device cuda | tee "$results/prediction.txt"
python benchmarks/calls.py --device cuda | tee "$results/calls.txt"
python benchmarks/speed.py benchmarks/gpu.toml --device cuda --results "$results/speed.json" \
    --plot "$results/speed.png" | tee "$results/speed.md"
