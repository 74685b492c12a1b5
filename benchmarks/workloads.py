"""Models and question files for the speed benchmarks, made from real data and kept in the work folder."""

import json
from dataclasses import fields, replace

import numpy as np

from benchmarks.common import command, run
from cqa_runtime.formats.threads import read_threads
from cqa_runtime.store import folder
from cqa_runtime.store.model import UserMatrix
from cqa_runtime.text.tokeniser import question_words

PAPER_WORDS, PAPER_USERS = 164_217, 94_399


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as stream:
        stream.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    return path


class Workloads:
    def __init__(self, data, work):
        self.data, self.work = data, work / "workloads"

    def threads(self, community):
        return list(read_threads([self.data / f"{community}.jsonl.gz"]))

    def titles(self, count=40_000):
        distinct = list(dict.fromkeys(thread.title for thread in self.threads("physics")))[:count]
        return write_lines(self.work / f"titles-{count}.jsonl", ({"title": title} for title in distinct))

    def long_questions(self):
        distinct = {t.title: t.body for t in self.threads("onstartups") if len(question_words(t, 50)) == 50}
        return write_lines(
            self.work / "long.jsonl", ({"title": title, "body": body} for title, body in distinct.items())
        )

    def questions(self, community, count=None):
        """As they arrive at a live site, with tags, asker and time."""
        fields = ("id", "title", "body", "tags", "asker")
        records = (
            {name: getattr(t, name) for name in fields if getattr(t, name)} | {"created": t.created.isoformat()}
            for t in self.threads(community)[:count]
        )
        return write_lines(self.work / f"{community}-{count}.jsonl", records)

    def trained(self, community, method):
        model, trained = (self.work / f"{community}-{method}{suffix}" for suffix in ("", "-run"))
        if not (model / folder.MANIFEST).exists():
            run(command("cqa-train"), self.data / f"{community}.jsonl.gz", "--method", method, "--out", trained)
            run(command("cqa-export"), trained, "--out", model)
        return model

    def paper_sized(self, users=PAPER_USERS, random_users=False):
        """Physics's trained Q-USER-CNN, grown to the paper's vocabulary and users."""

        def grow():
            from cqa_export.exporting import with_graph

            model, random = folder.load(self.trained("physics", "q-user-cnn")), np.random.default_rng(0)
            real = (word for thread in self.threads("onstartups") for word in question_words(thread))
            words = list(dict.fromkeys([*model.vocabulary, *real, *map("w{}".format, range(PAPER_WORDS))]))[
                :PAPER_WORDS
            ]
            table = model.encoder["embedding.weight"]
            table = np.concatenate([table, table[random.integers(2, len(table), PAPER_WORDS - len(table))]])
            model = replace(model, vocabulary=words, encoder=model.encoder | {"embedding.weight": table})
            return with_graph(_with_users(model, users, random_users))

        return self._kept(f"paper-{users}{'-random' * random_users}", grow)

    def router_sized(self, users, random_users=False):
        """Physics's router, whose people are drawn again and again with their real activity."""
        name = f"router-{users}{'-random' * random_users}"
        return self._kept(
            name, lambda: _with_users(folder.load(self.trained("physics", "router")), users, random_users)
        )

    def _kept(self, name, build):
        if not (self.work / name / folder.MANIFEST).exists():
            with folder.locked(self.work / name) as path:
                folder.save(build(), path)
        return self.work / name


def _with_users(model, count, random_users):
    """The real people come first. Each copy is moved a little, so that no two tie.

    Random users have random directions and all the same scale and bias, which leaves nothing to prune.
    """
    random, real = np.random.default_rng(0), len(model.users.ids)
    rows = np.concatenate([np.arange(real), random.integers(real, size=count - real)])
    vectors = random.standard_normal((count, model.users.vectors.shape[1]), np.float32)
    scale, bias = model.users.scale[rows], model.users.bias[rows]
    if random_users:
        scale[:], bias[:] = scale.max(), 0
    else:
        vectors = model.users.vectors[rows] + vectors * np.float32(0.3 / np.sqrt(vectors.shape[1]))
        bias = bias + random.standard_normal(count, np.float32) * np.float32(0.1 * bias.std())
    ids, vectors = [f"u{row:07}" for row in range(count)], vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    model = replace(model, users=UserMatrix(ids=ids, vectors=vectors, scale=scale, bias=bias))
    if not model.manifest.shortlist:
        return model
    state = model.state
    slots = np.concatenate([state.slots, np.arange(real, count, dtype=np.int32)])
    state = replace(state, hidden=state.hidden[rows], volumes=state.volumes[rows], slots=slots)
    for name in ("record", "waiting"):
        if by_user := getattr(state, name):
            grown = {part.name: getattr(by_user, part.name)[rows] for part in fields(by_user)}
            state = replace(state, **{name: replace(by_user, **grown)})
    return replace(model, state=state)
