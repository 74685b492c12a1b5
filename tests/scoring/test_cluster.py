import threading
import time

import psutil
import pytest

from cqa_runtime import CqaError, Job, Policy, score
from examples.community import make_threads
from support import write_lines

ray = pytest.importorskip("ray")


@pytest.fixture(scope="module")
def cluster():
    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", log_to_driver=False)
    yield ray.get_runtime_context().gcs_address
    ray.shutdown()


def kill_a_worker(out, killed):
    """Once results have begun to arrive, so that it dies with work done and work left."""
    deadline = time.monotonic() + 120
    while not killed and time.monotonic() < deadline:
        time.sleep(0.01)
        if any(partial.stat().st_size for partial in out.parent.glob(f".{out.name}.*")):
            for child in psutil.Process().children(recursive=True):
                if not killed and child.status() != psutil.STATUS_ZOMBIE and "MapWorker" in " ".join(child.cmdline()):
                    child.kill()
                    killed.append(child.pid)


def test_results_equal_one_processs_even_when_a_worker_is_killed(cluster, model, tmp_path):
    files = [write_lines(tmp_path / f"{number}.jsonl", make_threads(1500, number)) for number in range(12)]
    job, killed = Job(model, backend="cpu"), []
    expected = score(files, tmp_path / "alone.jsonl", job)
    killer = threading.Thread(target=kill_a_worker, args=(tmp_path / "shared.jsonl", killed), daemon=True)
    killer.start()
    assert score(files, tmp_path / "shared.jsonl", job, ray=cluster) == expected
    assert killed
    assert (tmp_path / "shared.jsonl").read_bytes() == (tmp_path / "alone.jsonl").read_bytes()


def test_a_bad_line_keeps_its_message(cluster, model, tmp_path):
    files = [write_lines(tmp_path / "bad.jsonl", [{"title": "fine"}, {"name": "no text"}])]
    with pytest.raises(CqaError, match="bad.jsonl, line 2"):
        score(files, tmp_path / "out.jsonl", Job(model), ray=cluster)


def test_caps_are_refused(model, tmp_path):
    with pytest.raises(CqaError, match="cannot be used with --ray"):
        score([write_lines(tmp_path / "q.jsonl", [{"title": "x"}])], None, Job(model, Policy(cap=1)), ray="auto")


@pytest.mark.parametrize("address", ["ray://127.0.0.1:10001", "http://127.0.0.1:8265"])
def test_an_address_for_clients_gets_the_remedy(address, model, tmp_path):
    with pytest.raises(CqaError, match="ray job submit"):
        score([write_lines(tmp_path / "q.jsonl", [{"title": "x"}])], None, Job(model), ray=address)


def test_a_cluster_with_no_room_is_given_time_to_grow(cluster, model, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("cqa_runtime.jobs.cluster._SECONDS_FOR_A_NODE", 0.1)
    with caplog.at_level("INFO", "cqa"), pytest.raises(CqaError, match="no node with 3 CPUs; add one"):
        score([write_lines(tmp_path / "q.jsonl", [{"title": "x"}])], None, Job(model, threads=3), ray=cluster)
    assert "Waiting up to" in caplog.text
