import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_is_whole_and_scores_outside_the_checkout(router_home, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        sources = (file for top in ("runtime", "train", "export") for file in (ROOT / top).rglob("*"))
        wanted = {"/".join(file.relative_to(ROOT).parts[1:]) for file in sources if file.suffix in (".py", ".html")}
        assert wanted <= set(wheel.namelist())
    script = f"import cqa_runtime as c; print(c.__file__); c.score(['-'], None, c.Job({str(router_home / 'model')!r}))"
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output([sys.executable, "-c", script], input="kimchi\n", text=True, cwd=tmp_path, env=env)
    assert str(tmp_path / "site") in output and '"experts":[{"user":"brinemind"' in output
