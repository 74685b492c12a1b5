import csv
import json
import subprocess
from itertools import count, islice

import pytest

from cqa_runtime import CqaError, Job, Router, score
from support import cli, cli_without, executable, read_lines, write_lines

QUESTION = {"title": "Why does my sourdough loaf stay flat?"}


def test_stdin_to_stdout_without_torch(router_home):
    text = '{"id": 17, "title": "My kimchi seems to go mushy"}\n\n{"body": "cleaver rust"}\n'
    process = cli_without(["torch"], "cqa_runtime.cli.score", "-", "--top-k", 2, input=text, cwd=router_home)
    results = read_lines(process.stdout)
    assert [(r["id"], r["experts"][0]["user"], len(r["experts"])) for r in results] == [
        ("17", "brinemind", 2),
        ("3", "edgecase", 2),
    ]
    assert "dated 2025-06-17" in process.stderr and "back end cpu" in process.stderr


def test_top1_counts_only_new_labelled_questions(model, history, tmp_path):
    answers = [{"user": "me", "votes": 9, "accepted": True}, {"user": None, "votes": 8}, {"user": "ryeowl", "votes": 1}]
    questions = [
        QUESTION,
        QUESTION | {"expert": "ryeowl"},
        QUESTION | {"asker": "me", "answers": answers},
        QUESTION | {"expert": "jamjar", "answers": answers},
        QUESTION | {"expert": "a newcomer"},
        QUESTION | {"expert": "ryeowl", "created": "2025-02-01"},
        QUESTION | {"expert": "ryeowl", "id": history[0]["id"]},
    ]
    cli("cqa-score", write_lines(tmp_path / "q.jsonl", questions), "--report", "report.json", cwd=tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report | {"questions": 7, "labelled": 6, "seen": 2, "unknown_expert": 1, "top1": 0.5} == report


def test_a_bad_line_leaves_the_output_as_it_was(model, tmp_path):
    (tmp_path / "q.jsonl").write_text((json.dumps(QUESTION) + "\n") * 900 + '{"title": ["x"]}\n')
    (tmp_path / "out.jsonl").write_text("precious")
    assert (
        "q.jsonl, line 901: Expected `str"
        in cli("cqa-score", "q.jsonl", "--out", "out.jsonl", ok=False, cwd=tmp_path).stderr
    )
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model", "out.jsonl", "q.jsonl"]
    assert (tmp_path / "out.jsonl").read_text() == "precious"


def test_inputs_are_never_overwritten(model, tmp_path):
    questions = write_lines(tmp_path / "q.jsonl", [QUESTION])
    (tmp_path / "link").symlink_to(questions)
    for out in (questions, tmp_path / "link", model / "manifest.json"):
        with pytest.raises(CqaError, match="also an input"):
            score([questions], out, Job(model))


def test_a_full_disk_is_an_error_and_a_closed_pipe_is_quiet(model, tmp_path):
    write_lines(tmp_path / "q.jsonl", [QUESTION] * 5000)
    assert "No space left" in cli("cqa-score", "q.jsonl", "--out", "/dev/full", ok=False, cwd=tmp_path).stderr
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([executable("cqa-score"), "q.jsonl"], cwd=tmp_path, text=True, **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert [line[:5] for line in process.stderr] == ["Model"]


def test_results_come_before_the_input_ends(model):
    endless = (f"rye dough {number}" for number in count())
    assert [routing.id for routing in islice(Router(model).route_many(endless), 3)] == ["1", "2", "3"]


def test_text_stays_text_in_spreadsheets_and_terminals(model, tmp_path):
    questions = write_lines(tmp_path / "q.jsonl", [{"id": "=1+1", "title": "rye \x1b[2J\x9b dough"}])
    score([questions], tmp_path / "out.csv", Job(model, format="csv"))
    row = next(csv.DictReader((tmp_path / "out.csv").open()))
    assert (row["id"], row["rank"], row["user"]) == ("'=1+1", "1", "ryeowl") and float(row["score"])
    score([questions], tmp_path / "out.txt", Job(model, format="table"))
    assert (tmp_path / "out.txt").read_text().startswith("=1+1  rye \\x1b[2J\\x9b dough\n")


@pytest.mark.parametrize(
    "absent, module, arguments, extra",
    [
        ("torch", "cqa_train.cli.train", ["threads.jsonl"], "train"),
        ("torch", "cqa_train.cli.evaluate", ["threads.jsonl"], "train"),
        ("torch", "cqa_export.cli", [], "train"),
        ("fastapi", "cqa_runtime.cli.serve", [], "serve"),
        ("onnxruntime", "cqa_runtime.cli.score", ["threads.jsonl", "--backend", "onnx"], "cpu"),
    ],
)
def test_a_missing_extra_is_named(router_home, absent, module, arguments, extra):
    process = cli_without([absent], module, *arguments, cwd=router_home)
    assert (
        process.returncode == 1 and f'pip install ".[{extra}]"' in process.stderr and "Traceback" not in process.stderr
    )


def test_doctor(cnn_home):
    lines = cli("cqa-score", "--doctor", cwd=cnn_home).stdout.splitlines()
    assert "back end cpu: usable, on cpu in float32" in lines
    assert any(line.startswith("back end tensorrt: not usable: ") for line in lines)
