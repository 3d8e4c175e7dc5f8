#!/usr/bin/env bash
# What DQN's four switches are worth on LunarLander: all of them, all but one, and none. Usage: tools/ablation.sh OUT
set -euo pipefail
mkdir -p "$1"
cd "$1"

train() {
    tfq train --algo dqn --env LunarLander-v3 --steps 60_000 --seeds 1-5 --set eval_freq=10_000 --out "$1" \
        --set overlap=false --set "double=$2" --set "dueling=$3" --set "per_alpha=$4" --set "n_steps=$5"
}
train all on on 0.6 5
train no-double off on 0.6 5
train no-dueling on off 0.6 5
train no-priorities on on 0 5
train no-n-step on on 0.6 1
train none off off 0 1

groups=(all no-double no-dueling no-priorities no-n-step none)
tfq compare "${groups[@]}" --baseline random --episodes 30
tfq plot "${groups[@]}" --smoothing 0.1 --out ablation.png
