import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from xxhash import xxh3_64_hexdigest

from cqa_export import exporting
from cqa_export.parity import check_router
from cqa_runtime import CqaError, Router
from cqa_runtime.backends.reference import ReferenceBackend
from cqa_runtime.store import folder
from cqa_train.methods import q_user_cnn
from support import snapshot, users_of


def edit_manifest(model, change, signed=False):
    manifest = json.loads((model / "manifest.json").read_text())
    change(manifest)
    if signed:
        manifest["checksum"] = folder._checksum(manifest)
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
@pytest.mark.parametrize(
    "pattern", ["users-*", "vocabulary-*", "encoder-*.onnx", "history.threads.titles.0-*", "manifest.json"]
)
def test_a_damaged_file_is_named(model, pattern, damage):
    damage(file := next(model.glob(pattern)))
    with pytest.raises(CqaError, match=file.name):
        Router(model)


def test_a_newer_format_is_refused(model):
    edit_manifest(model, lambda manifest: manifest.update(version=3, files="of another shape"))
    with pytest.raises(CqaError, match="format version 3"):
        Router(model)


def test_pickles_and_paths_in_a_model_are_refused(model):
    stream = io.BytesIO()
    np.save(stream, np.array([print], object))
    entry = {"size": len(stream.getvalue()), "xxh3": xxh3_64_hexdigest(stream.getvalue())}
    (model / f"users-{entry['xxh3']}.npy").write_bytes(stream.getvalue())
    edit_manifest(model, lambda manifest: manifest["files"].update({"users.npy": entry}), signed=True)
    with pytest.raises(CqaError, match="pickled"):
        Router(model)
    edit_manifest(model, lambda manifest: manifest["files"].update({"../users.npy": entry}), signed=True)
    with pytest.raises(CqaError, match="manifest.json is damaged"):
        Router(model)


def test_a_reader_keeps_its_model_while_another_is_published(model):
    old = folder.load(model)
    with folder.locked(model) as path:
        folder.save(replace(old, users=replace(old.users, bias=np.zeros(13, np.float32))), path)
    assert old.users.bias.any() and not folder.load(model).users.bias.any()
    assert len(list(model.glob("bias-*"))) == 1


def test_export_leaves_other_folders_alone(router_home, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    for out in (tmp_path, tmp_path / "manifest.json", router_home / "run"):
        with pytest.raises(CqaError, match="left alone"):
            exporting.export(router_home / "run", out, force=True)


def test_export_publishes_nothing_that_differs_from_torch(cnn_home, tmp_path, monkeypatch):
    exported = folder.load(cnn_home / "model")
    monkeypatch.setattr(exporting, "with_graph", lambda model: replace(model, encoder_graph=exported.encoder_graph))
    reversed_users = replace(exported.users, vectors=exported.users.vectors[::-1])
    monkeypatch.setattr(q_user_cnn, "deploy", lambda run: replace(run, users=reversed_users))
    with pytest.raises(CqaError, match="differ on"):
        exporting.export(cnn_home / "run", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_the_user_matrix_has_unit_rows(router_home, cnn_home):
    for home in (router_home, cnn_home):
        assert np.linalg.norm(folder.load(home / "model").users.vectors, axis=1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("is_hit", [lambda lengths: lengths == 0, lambda lengths: lengths > 40], ids=["empty", "long"])
def test_export_notices_a_fault_that_one_shape_of_question_shows(is_hit, crowd_home, monkeypatch):
    encode = ReferenceBackend.encode

    def broken(self, tokens):
        encodings = encode(self, tokens)
        encodings[is_hit(np.count_nonzero(tokens, axis=1))] += 0.3
        return encodings

    monkeypatch.setattr(ReferenceBackend, "encode", broken)
    with pytest.raises(CqaError, match="differ on [12] of"):
        check_router(folder.load(crowd_home / "run", "cqa-run"), folder.load(crowd_home / "model"))


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest.update(method="unheard-of"),
        lambda manifest: manifest.update(task="answers"),
        lambda manifest: manifest.update(version=0),
        lambda manifest: manifest.update(shortlist=-1),
        lambda manifest: manifest["settings"].pop("max_tokens"),
        lambda manifest: manifest["settings"].update(max_tokens="many"),
        lambda manifest: manifest["training"].clear(),
        lambda manifest: manifest["files"].pop("vocabulary.json"),
        lambda manifest: manifest["files"].pop("bias.npy"),
        lambda manifest: manifest["files"].pop("counts.masks.npy"),
        lambda manifest: manifest["files"].pop("second.output.npy"),
        lambda manifest: manifest["files"].pop("history.answers.user.0.npy"),
        lambda manifest: manifest["signals"]["person_features"].pop(),
    ],
)
def test_a_damaged_manifest_is_named(model, change):
    edit_manifest(model, change)
    with pytest.raises(CqaError, match="manifest.json is damaged"):
        Router(model)


def test_a_loaded_model_is_untouched_by_whatever_happens_to_its_folder(model):
    router = Router(model)
    for file in model.iterdir():
        file.write_bytes(b"")
    assert users_of(router.route("kimchi"))[0] == "brinemind" and router.model.history.get("1").title
