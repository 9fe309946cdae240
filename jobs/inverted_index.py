"""Print, for each word, the files that hold it.

python jobs/inverted_index.py PATH...
"""

import argparse
import os
import re

import mrframe as mr

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("paths", nargs="+")
args = parser.parse_args()


def postings(row):
    return [(word, row["path"]) for word in re.findall(r"\w+", row["line"].lower())]


lines = mr.read_text(args.paths, path_column="path").records()
index = lines.flat_map(postings).reduce_by_key(mr.SetUnion())

for word, paths in sorted(index.collect()):
    print(word, *sorted(map(os.path.relpath, paths)), sep="\t")
