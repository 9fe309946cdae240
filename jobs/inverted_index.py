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
    for word in re.findall(r"\w+", row["line"].lower()):
        yield word, row["path"]


rows = mr.read_text(args.paths, path_column="path").records()
index = rows.flat_map(postings).distinct().group_by_key()

for word, paths in index.sort().collect():
    print(word, *sorted(map(os.path.relpath, paths)), sep="\t")
