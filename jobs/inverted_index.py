"""Print, for each word, the files that hold it.

python jobs/inverted_index.py PATH...
"""

import argparse
import os

import mrframe as mr

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("paths", nargs="+")
args = parser.parse_args()


lines = mr.read_text(args.paths, path_column="path")
unpunctuated = mr.c.line.str.replace(r"[^\pL\pN_]+", " ", regex=True)
postings = lines.with_columns(line=unpunctuated).words(lower=True, keep="path").distinct()
index = postings.reduce_by_key("word", paths=mr.SetUnion("path"))

for row in index.sort("word").to_arrow().to_pylist():
    print(row["word"], *sorted(map(os.path.relpath, row["paths"])), sep="\t")
