import re
from pathlib import Path

import pytest

from cqa_runtime.formats.fields import PERSON_FIELDS, ROUTING_FIELDS, column_name, columns_of

ROOT = Path(__file__).parents[2]


def test_the_python_examples_run(router_home, tmp_path, monkeypatch, capsys):
    (tmp_path / "model").symlink_to(router_home / "model")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/python.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    printed = capsys.readouterr().out
    assert printed.startswith("ryeowl") and re.search(r"My cleaver rusts +1 +edgecase", printed)


@pytest.mark.parametrize("heading, fields", [("Names of fields", ROUTING_FIELDS), ("The people file", PERSON_FIELDS)])
def test_the_listed_names_are_known(heading, fields):
    section = (ROOT / "docs/files.md").read_text().partition(f"# {heading}\n")[2].partition("\n#")[0]
    rows = re.findall(r"^\| `(\w+)` \| ([^|]+)", section, re.MULTILINE)
    assert rows
    for field, others in rows:
        for name in re.findall(r"`(.+?)`", others):
            assert columns_of([column_name(name)], fields) == {field: [0]}
