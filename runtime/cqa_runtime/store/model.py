"""The parts of each method's model. An annotation names the file that keeps a part, and `parts.py` follows it.

A part with a default may be absent from a folder. So a run leaves out what only export makes, and a model that was
stored before a part existed still opens.
"""

from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Self

import numpy as np
from msgspec import structs

from cqa_runtime.store.history import History
from cqa_runtime.store.manifest import Manifest

# Encoders divide by the larger of this and the norm, so that an empty question stays finite in half precision.
SMALLEST_NORM = 1e-3
MOST_PRECEDENTS = 256  # Of a person's answers, how many of the latest are read one by one.

Weights = dict[str, np.ndarray]  # A torch module's state.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Parts:
    def __post_init__(self) -> None:
        for part in fields(self):
            object.__setattr__(self, part.name, read_only(getattr(self, part.name)))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class UserMatrix(Parts):
    """The people to choose from, ascending by id: score = scale * (encoding . vector) + bias."""

    ids: Annotated[list[str], "user_ids.json"]
    vectors: Annotated[np.ndarray, "users.npy"]
    scale: Annotated[np.ndarray, "scale.npy"]
    bias: Annotated[np.ndarray, "bias.npy"]

    @classmethod
    def of_directions(cls, ids: list[str], vectors: np.ndarray) -> Self:
        """For scores that are plain cosines."""
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        ones = np.ones(len(ids), np.float32)
        return cls(ids=ids, vectors=vectors / lengths, scale=ones, bias=0 * ones)

    def only(self, rows: list[int]) -> Self:
        ids = [self.ids[row] for row in rows]
        return replace(self, ids=ids, vectors=self.vectors[rows], scale=self.scale[rows], bias=self.bias[rows])


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Engines(Parts):
    encoder: Annotated[bytes, "encoder.engine"]
    step: Annotated[bytes, "scoring.engine"]
    built_for: Annotated[dict[str, str], "engines.json"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class KeyTable(Parts):
    """A row for every key but the askers'. See `routing/state/keys.py`."""

    channels: Annotated[np.ndarray, "keys.channels.npy"]
    weights: Annotated[np.ndarray, "keys.weights.npy"]  # Within a question.
    shares: Annotated[np.ndarray, "keys.shares.npy"]  # Of all answers, those that had the key.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CountTable(Parts):
    """Who has answered each key. People are numbered by slot, and 64 slots make a block."""

    starts: Annotated[np.ndarray, "counts.starts.npy"]  # [key] its first block
    blocks: Annotated[np.ndarray, "counts.blocks.npy"]  # [block] which 64 slots it covers
    masks: Annotated[np.ndarray, "counts.masks.npy"]  # [block] which of them have answered the key
    firsts: Annotated[np.ndarray, "counts.firsts.npy"]  # [block] the row of `values` for the first of those
    values: Annotated[np.ndarray, "counts.values.npy"]  # [entry, half-life]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Record(Parts):
    """The scale and bias with which the user matrix ranks by record on the topic."""

    scale: Annotated[np.ndarray, "record.scale.npy"]
    bias: Annotated[np.ndarray, "record.bias.npy"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WaitState(Parts):
    """What the network for questions that have waited reads of each user."""

    hidden: Annotated[np.ndarray, "people.waited_hidden.npy"]  # [user, unit]
    answer_ages: Annotated[np.ndarray, "people.answer_ages.npy"]  # [user, answer] of their latest, in days


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PastAnswers(Parts):
    """Each user's latest answers, oldest first: those from `starts[user]` up to `starts[user + 1]`."""

    starts: Annotated[np.ndarray, "past.starts.npy"]
    threads: Annotated[np.ndarray, "past.threads.npy"]  # Rows of the history.
    times: Annotated[np.ndarray, "past.times.npy"]  # In days after the model's date, so none is above zero.
    delays: Annotated[np.ndarray, "past.delays.npy"]  # In days after the question.
    is_first: Annotated[np.ndarray, "past.is_first.npy"]  # Whether nobody answered sooner.
    rows: Annotated[np.ndarray | None, "past.rows.npy"] = None  # Of the history's answers, if their text is read.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RouterState(Parts):
    """What the router works out from the history, besides the user matrix. Askers are rows of its people."""

    counts: CountTable
    slots: Annotated[np.ndarray, "people.slots.npy"]  # [user]
    volumes: Annotated[np.ndarray, "people.volumes.npy"]  # [user, half-life]
    hidden: Annotated[np.ndarray, "people.hidden.npy"]  # [user, unit] their share of the second stage's layer
    experience: Annotated[np.ndarray, "askers.experience.npy"]  # [asker]
    # For each asker, the users who have answered them and the bonus of each.
    contact_starts: Annotated[np.ndarray, "contacts.starts.npy"]
    contact_users: Annotated[np.ndarray, "contacts.users.npy"]
    contact_bonuses: Annotated[np.ndarray, "contacts.bonus.npy"]
    record: Record | None = None
    waiting: WaitState | None = None
    past: PastAnswers | None = None
    # [2, knot] days waited, and the chance that one of the users answers after that.
    answer_chances: Annotated[np.ndarray | None, "answer_chances.npy"] = None
    asker_odds: Annotated[np.ndarray | None, "askers.odds.npy"] = None  # [asker] a factor for the odds of that


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model(Parts):
    """What every method has. A run is a model that has not been exported yet."""

    manifest: Manifest
    vocabulary: Annotated[list[str], "vocabulary.json"]
    history: History
    version: str = ""  # Of the folder that it was loaded from. It differs for any two models.

    def changed(self, **manifest: Any) -> Self:
        """With other values in its manifest."""
        return replace(self, manifest=structs.replace(self.manifest, **manifest))

    def with_history(self, history: History) -> Self:
        return replace(self, history=history).changed(latest_post=history.latest_post())


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ExpertModel(Model):
    """Ranks people by the scoring formula alone, as Q-USER-CNN does."""

    encoder: Annotated[Weights, "encoder.*.npy"]
    users: UserMatrix = field(default_factory=lambda: UserMatrix.of_directions([], np.zeros((0, 0), np.float32)))
    encoder_graph: Annotated[bytes, "encoder.onnx"] = b""
    engines: Engines | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RouterModel(ExpertModel):
    """The default router, whose user matrix and state follow from its history and its date."""

    keys: KeyTable
    first: Annotated[Weights, "first.*.npy"]
    second: Annotated[Weights, "second.*.npy"]
    # The second stage again, for questions that have waited.
    waited: Annotated[Weights, "waited.*.npy"] = field(default_factory=dict)
    themes: Annotated[np.ndarray | None, "themes.npy"] = None  # [theme, dimension] over an encoding's last dimensions
    # Confidence comes from `shares`, which has a curve and a usual total for each kind of question, or else from
    # `calibration`. A curve is [2, knot]: the log odds of shares, or scores, and those of an answer.
    shares: Annotated[Weights, "shares.*.npy"] = field(default_factory=dict)
    calibration: Annotated[np.ndarray | None, "calibration.npy"] = None
    term_evidence: Annotated[np.ndarray | None, "term_evidence.npy"] = None  # [term] of a question being on topic
    # For a transformer encoder: its tokenizer.json, and the term vectors for past questions that it has not read.
    piece_tokeniser: Annotated[bytes, "pieces.tokenizer"] = b""
    imitation: Annotated[np.ndarray | None, "imitation.npy"] = None
    state: RouterState | None = None

    @property
    def term_vectors(self) -> np.ndarray:
        """[term, dimension] whose sums encode the threads of the history."""
        embedding = self.encoder["embedding"]
        return embedding if self.imitation is None else read_only(np.hstack([embedding, self.imitation]))

    @property
    def keeps_encodings(self) -> bool:
        """Whether its history holds the transformer's encodings, which those trained by version 0.2 do not."""
        return bool(self.manifest.training.get("keeps_encodings"))

    @property
    def title_weight(self) -> int:
        """How many words of a body weigh as much as a tag or a word of the title."""
        return int(self.manifest.settings.get("title_weight", 1))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AnswerModel(Model):
    """Ranks a thread's answers from their text alone, as Q-A-CNN does."""

    ranker: Annotated[Weights, "ranker.*.npy"]
    ranker_graph: Annotated[bytes, "ranker.onnx"] = b""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FeatureAnswerModel(AnswerModel):
    """Our own answer ranker, which also reads counted features and its authors' records."""

    idf: Annotated[np.ndarray, "idf.npy"]
    distilled: Annotated[np.ndarray | None, "distilled.npy"] = None  # Term vectors from a pretrained encoder.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SocialAnswerModel(AnswerModel):
    """CRMNL, which also reads a vector for the asker."""

    authors: Annotated[list[str], "user_ids.json"]
    contexts: Annotated[np.ndarray, "contexts.npy"]


MODEL_TYPES: dict[str, type[Model]] = {
    "router": RouterModel,
    "q-user-cnn": ExpertModel,
    "answers": FeatureAnswerModel,
    "q-a-cnn": AnswerModel,
    "crmnl": SocialAnswerModel,
}


def read_only(value: Any) -> Any:
    """Numba compiles a kernel anew for arrays that are writable or laid out otherwise."""
    if isinstance(value, dict):
        return {name: read_only(item) for name, item in value.items()}
    if isinstance(value, np.ndarray):
        value = np.asarray(value, order="C").view()
        value.flags.writeable = False
    return value
