#!/usr/bin/env bash
# Everything that needs a GPU, in parts that are each meant to take under ten minutes, offline.
#
#   benchmarks/gpu.sh tests|views|limit|critic|lightly|compiling|profile|methods|train [OPTIONS]
#
# DATA holds cifar10/train.parquet and test.parquet. Results go to OUT/results. Options after the
# part go to its script, as in `train --recipe simclr --minutes 5`. TINY=1 rehearses on the CPU.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="src:.${PYTHONPATH:+:$PYTHONPATH}" HF_HUB_OFFLINE=1
python=${PYTHON:-python3}
part=${1:-}
shift || true
common=(--data "${DATA:-../shared/data}" --work "${OUT:-.work}")
if [[ ${TINY:-} ]]; then
    speed=(--device cpu --tiny --rounds 1)
    train=(--device cpu --arch convnet --minutes 0.01 --batch-size 8)
else
    speed=(--device cuda)
    train=(--device cuda)
fi

case $part in
tests) "$python" -m pytest -m cuda "$@" ;;
views | limit | critic | lightly | compiling | profile | methods)
    "$python" -m benchmarks.speed --parts "$part" "${common[@]}" "${speed[@]}" "$@" ;;
train) "$python" -m benchmarks.gpu_track "${common[@]}" "${train[@]}" "$@" ;;
*) sed -n '2,7s/^# \{0,1\}//p' "$0" >&2; exit 2 ;;
esac
