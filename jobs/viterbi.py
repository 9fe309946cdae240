"""Print a hidden Markov model's likeliest path of states, and its log probability.

python jobs/viterbi.py MODEL.json OBSERVATION...

The model holds probabilities, and any that it leaves out is 0:
{"start": {STATE: p}, "transition": {STATE: {STATE: p}}, "emission": {STATE: {OBSERVATION: p}}}
"""

import argparse
import json
from pathlib import Path

import numpy as np

import mrframe as mr

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("model", type=Path)
parser.add_argument("observations", nargs="+")
args = parser.parse_args()

model = json.loads(args.model.read_text())
states = list(model["emission"])


def logs(probabilities):
    """Under max-plus, since a long product of probabilities would underflow."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


start = logs([model["start"].get(s, 0) for s in states])
move = logs([[model["transition"].get(s, {}).get(t, 0) for t in states] for s in states])
first, *later = logs([[model["emission"][s].get(o, 0) for s in states] for o in args.observations])

scores = [start + first]  # of the likeliest way to be in each state, at each step
for emitted in later:
    scores.append(mr.linalg.matmul(scores[-1], move, mr.linalg.max_plus) + emitted)
if scores[-1].max() == -np.inf:
    raise SystemExit("the model cannot produce these observations")

path = [scores[-1].argmax()]
for score in reversed(scores[:-1]):
    path.append((score + move[:, path[-1]]).argmax())
print(*(states[i] for i in reversed(path)))
print(scores[-1].max())
