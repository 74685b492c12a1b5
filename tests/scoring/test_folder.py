import io
import json
import shutil

import numpy as np
import pytest
from xxhash import xxh3_64_hexdigest

from cqa_export import exporting
from cqa_runtime import CqaError, Router
from cqa_runtime.store import folder
from cqa_runtime.store.model import array_parts
from cqa_train.methods import q_user_cnn
from support import snapshot, users_of


def edit_manifest(model, change):
    manifest = json.loads((model / "manifest.json").read_text())
    change(manifest)
    (model / "manifest.json").write_text(json.dumps(manifest))


def test_a_model_can_be_moved_and_names_no_path(model, tmp_path):
    moved = shutil.move(model, tmp_path / "elsewhere")
    assert users_of(Router(moved).route("kimchi"))[0] == "brinemind"
    content = b"".join(snapshot(moved).values())
    assert b"site-packages" not in content and b".py" not in (next(moved.glob("encoder-*.onnx"))).read_bytes()
    assert b"It has happened" not in content and b"usual cure" not in content


@pytest.mark.parametrize(
    "damage",
    [lambda f: f.unlink(), lambda f: f.write_bytes(f.read_bytes()[:-9]), lambda f: f.write_bytes(f.read_bytes()[::-1])],
)
@pytest.mark.parametrize("pattern", ["users-*", "vocabulary-*", "encoder-*.onnx", "history-*", "manifest.json"])
def test_a_damaged_file_is_named(model, pattern, damage):
    damage(file := next(model.glob(pattern)))
    with pytest.raises(CqaError, match=file.name):
        Router(model)


def test_a_newer_format_is_refused(model):
    edit_manifest(model, lambda manifest: manifest.update(version=2, files="of another shape"))
    with pytest.raises(CqaError, match="format version 2"):
        Router(model)


def test_pickles_and_paths_in_a_model_are_refused(model):
    stream = io.BytesIO()
    np.save(stream, np.array([print], object))
    entry = {"size": len(stream.getvalue()), "xxh3": xxh3_64_hexdigest(stream.getvalue())}
    (model / f"users-{entry['xxh3']}.npy").write_bytes(stream.getvalue())
    edit_manifest(model, lambda manifest: manifest["files"].update({"users.npy": entry}))
    with pytest.raises(CqaError, match="pickled"):
        Router(model)
    edit_manifest(model, lambda manifest: manifest["files"].update({"../users.npy": entry}))
    with pytest.raises(CqaError, match="manifest.json is damaged"):
        Router(model)


def test_a_reader_keeps_its_model_while_another_is_published(model):
    old = folder.load(model)
    with folder.locked(model) as path:
        folder.save(folder.load(model).changed(array_parts({"bias": np.zeros(13, np.float32)})), path)
    assert old.array("bias").any() and not folder.load(model).array("bias").any()
    assert len(list(model.glob("bias-*"))) == 1


def test_export_leaves_other_folders_alone(router_home, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    for out in (tmp_path, tmp_path / "manifest.json", router_home / "run"):
        with pytest.raises(CqaError, match="left alone"):
            exporting.export(router_home / "run", out, force=True)


def test_export_publishes_nothing_that_differs_from_torch(cnn_home, tmp_path, monkeypatch):
    deploy, exported = q_user_cnn.deploy, folder.load(cnn_home / "model")
    monkeypatch.setattr(exporting, "encoder_graph", lambda _: exported.blob("encoder.onnx"))
    monkeypatch.setattr(
        q_user_cnn, "deploy", lambda run: deploy(run).changed({"users.npy": exported.array("users")[::-1]})
    )
    with pytest.raises(CqaError, match="differ on"):
        exporting.export(cnn_home / "run", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_the_user_matrix_has_unit_rows(router_home, cnn_home):
    for home in (router_home, cnn_home):
        assert np.linalg.norm(folder.load(home / "model").array("users"), axis=1) == pytest.approx(1, abs=1e-5)
