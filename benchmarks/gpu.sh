#!/usr/bin/env bash
# Everything that needs a GPU, from a bare checkout with no network. Figures print as they come.
#
#   benchmarks/gpu.sh PART [OPTIONS]
#
#   all      the tests, the main ratios and half a minute of training, in under ten minutes
#   tests    the CUDA tests
#   views, limit, critic, rival, compiling, profile, methods    one part of pretraining/speed.py
#   embed    embedding against a loop written by hand, and the time of refining
#   defects, maps    their times, and whether they give the CPU's answers
#   tune     short trials of recipes for ResNet-18
#   train    ResNet-18 for a set time, with its probes. Repeat it if it was cut off
#   muon     the CPU race's DM run, with the GPU's form of Muon
#
# DATA holds cifar10/train.parquet and test.parquet. Runs are kept in WORK, and figures in OUT.
# Options go to the part's script, as in `train --minutes 5`. TINY=1 rehearses on the CPU.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="src:.${PYTHONPATH:+:$PYTHONPATH}" HF_HUB_OFFLINE=1 PYTHONUNBUFFERED=1
python=${PYTHON:-python3}
work=${WORK:-.work/gpu}
common=(--data "${DATA:-../shared/data}" --work "$work" --results "${OUT:-$work/results}")
if [[ ${TINY:-} ]]; then
    common+=(--device cpu --tiny)
else
    common+=(--device cuda)
fi

run() {
    local part=${1:-}
    shift || true
    case $part in
    all)
        local status=0
        run tests || status=$?
        run limit --parts profile limit rival || status=$?
        run train --minutes 0.5 || status=$?
        return $status ;;
    tests) "$python" -m pytest -q -p no:cacheprovider tests/cuda "$@" ;;
    views | limit | critic | rival | compiling | profile | methods)
        "$python" -m benchmarks.pretraining.speed --parts "$part" "${common[@]}" "$@" ;;
    embed) "$python" -m benchmarks.embedding.on_gpu "${common[@]}" "$@" ;;
    defects | maps)
        "$python" -m benchmarks.embedding.patches_on_gpu --parts "$part" "${common[@]}" "$@" ;;
    tune) "$python" -m benchmarks.pretraining.gpu_tuning "${common[@]}" "$@" ;;
    train) "$python" -m benchmarks.pretraining.gpu_cifar10 "${common[@]}" "$@" ;;
    muon) "$python" -m benchmarks.pretraining.gpu_tuning --convnet "${common[@]}" "$@" ;;
    *) sed -n '2,16s/^# \{0,1\}//p' benchmarks/gpu.sh >&2; return 2 ;;
    esac
}
run "$@"
