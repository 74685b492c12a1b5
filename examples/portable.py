"""Finds experts with no cqa installed: python portable.py PORTABLE_FOLDER "A title" ["A body" [TAG ...]]"""

import json
import runpy
import sys
from pathlib import Path

import faiss
import numpy as np
import onnxruntime

folder = Path(sys.argv[1])
people, ids = np.load(folder / "people.npy"), json.loads((folder / "ids.json").read_bytes())
index = faiss.IndexFlatIP(people.shape[1])
index.add(people)
token_ids = runpy.run_path(str(folder / "tokeniser.py"))["token_ids"]
tokens = np.array([token_ids(*sys.argv[2:4], tags=sys.argv[4:])], np.int32)
[queries] = onnxruntime.InferenceSession(folder / "encoder.onnx").run(["queries"], {"tokens": tokens})
[scores], [rows] = index.search(queries, min(10, len(ids)))
print(json.dumps([{"user": ids[row], "score": float(score)} for row, score in zip(rows, scores, strict=True)]))
