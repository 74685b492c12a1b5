import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def imports():
    """Each source module with each of ours that it imports, also inside functions."""
    files = (file for top in ("runtime", "train", "export") for file in (ROOT / top).rglob("*.py"))
    sources = {file.relative_to(ROOT).with_suffix("").parts[1:]: file for file in files}
    for module, file in sources.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                place = tuple(node.module.split("."))
                targets = {place, (*place, "__init__"), *((*place, name.name) for name in node.names)}
                yield from ((module, target) for target in targets & sources.keys())


@pytest.mark.parametrize("depth, fewest", [(1, 3), (2, 20), (None, 20)], ids=["packages", "folders", "modules"])
def test_imports_have_no_cycle(depth, fewest):
    needs = defaultdict(set)
    for module, target in imports():
        if module[:depth] != target[:depth]:
            needs[module[:depth]].add(target[:depth])
    assert len(list(TopologicalSorter(needs).static_order())) >= fewest
