"""Write a small seeded Parquet table, with the columns key and value, to try the jobs on.

python jobs/sample_data.py FILE
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

rng = np.random.default_rng(0)
kinds = rng.integers(0, 4, 200_000)
keys = np.array(["north", "east", "south", "west"])[kinds]

path = Path(sys.argv[1])
path.parent.mkdir(parents=True, exist_ok=True)
pq.write_table(pa.table({"key": keys, "value": rng.normal(50 + 5 * kinds, 1 + kinds)}), path)
