"""A pretrained sentence encoder, from the model hub or a folder. Only its name ever leaves the machine."""

import json
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from xxhash import xxh3_128

from cqa_runtime.posts.threads import Thread
from cqa_runtime.support.console import log, progress
from cqa_runtime.support.errors import CqaError, require
from cqa_runtime.text.sentences import pieces_of, sentence_text
from cqa_runtime.text.tokeniser import tokenise

AUTO, NONE = "auto", "none"
ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MOST_PIECES = 128

# Common in English, even in terse titles, and rare in other languages.
_ENGLISH_WORDS = frozenset(
    {"the", "and", "with", "how", "what", "why", "when", "which", "from", "not", "does", "this", "that", "for", "you"}
    | {"it", "of", "to", "is", "are", "can", "my", "there", "should", "after", "using", "have", "be", "on", "or"}
)
# These say nothing of what a question is about.
ENGLISH_FUNCTION_WORDS = (
    _ENGLISH_WORDS
    | {"an", "in", "at", "by", "as", "if", "do", "did", "was", "were", "am", "has", "had", "will", "would", "could"}
    | {"we", "me", "our", "your", "they", "any", "some", "no", "so", "but", "about", "where", "who", "get"}
    | {"a", "i", "hi", "hello", "thanks", "please", "help", "question", "best", "way"}
)
_LEAST_ENGLISH_SHARE = 0.07
_TEXTS_FOR_LANGUAGE = 2000
_MODEL_FILES = ["*.json", "vocab.txt", "merges.txt", "*.model", "model.safetensors"]
_WORD_MARKS = "▁Ġ"  # With which some tokenisers begin a piece that starts a word.
_HUB_SECONDS = 10
_PIECES_PER_BATCH = 2048


class SentenceEncoder:
    """Turns texts into unit vectors whose dot product says how alike they are in meaning.

    It reads a text as word pieces, which are whole words when they are common and parts of words otherwise.
    """

    def __init__(self, name: str, folder: Path, revision: str) -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        self.name, self.folder, self.revision = name, folder, revision
        self.tokeniser = transformers.AutoTokenizer.from_pretrained(folder).backend_tokenizer
        self.tokeniser.no_padding()
        # Where the CPU has bfloat16 products they are much quicker, and the vectors agree to four digits.
        precision = torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
        self.network = transformers.AutoModel.from_pretrained(folder, dtype=precision).eval()
        self.size: int = self.network.config.hidden_size
        pooling = folder / "1_Pooling" / "config.json"
        self.pools_first_piece = pooling.exists() and bool(
            json.loads(pooling.read_bytes()).get("pooling_mode_cls_token")
        )

    @property
    def provenance(self) -> dict[str, str]:
        """What a manifest records: a hub model's commit, or a hash of a folder's weights."""
        return {"name": self.name, "revision": self.revision}

    def pieces(self, texts: Sequence[str], limit: int = MOST_PIECES) -> list[list[int]]:
        """The ids of each text's first `limit` word pieces, counting the marks at its two ends."""
        self.tokeniser.enable_truncation(limit)
        return pieces_of(self.tokeniser, texts, limit)

    def encode(self, texts: Sequence[str], limit: int = MOST_PIECES) -> np.ndarray:
        """[text, size] float32 unit rows. The cost is in proportion to the number of pieces."""
        return self.encode_pieces(self.pieces(texts, limit))

    @torch.inference_mode()
    def encode_pieces(self, pieces: Sequence[Sequence[int]]) -> np.ndarray:
        vectors = np.zeros((len(pieces), self.size), np.float32)
        lengths = np.array(list(map(len, pieces)))
        # Texts of one length share a batch, so nothing is padded and no text depends on its neighbours.
        batches = [
            rows
            for length in np.unique(lengths[lengths > 0])
            for rows in _split(np.flatnonzero(lengths == length), max(_PIECES_PER_BATCH // length, 1))
        ]
        for rows in progress(batches, "Encoding texts"):
            states: Tensor = self.network(torch.tensor([pieces[row] for row in rows])).last_hidden_state.float()
            vectors[rows] = functional.normalize(states[:, 0] if self.pools_first_piece else states.mean(1)).numpy()
        return vectors

    def in_full_precision(self) -> Any:
        return type(self.network).from_pretrained(self.folder, dtype=torch.float32).eval()

    def commonness(self, words: Sequence[str]) -> np.ndarray:
        """Each word's rank in the language, from 1. One that is not a single piece comes after all that are."""
        ranks = self._word_ranks
        return np.array([ranks.get(word, 2 * len(ranks)) for word in words])

    def knows(self, word: str) -> bool:
        """Whether it is common enough in some language to be a single piece."""
        return word in self._word_ranks

    def common_words(self, count: int) -> list[str]:
        return list(islice((word for word in self._word_ranks if word.isascii()), count))

    @cached_property
    def _word_ranks(self) -> dict[str, int]:
        """Tokenisers number their pieces from the commonest on, apart from single letters and special marks."""
        pieces = self.tokeniser.get_vocab()
        in_order = (piece.lstrip(_WORD_MARKS) for piece in sorted(pieces, key=pieces.__getitem__))
        words = dict.fromkeys(piece.casefold() for piece in in_order if piece.isalpha() and len(piece) > 1)
        return {word: rank for rank, word in enumerate(words, 1)}


def choose_encoder(choice: str, threads: Sequence[Thread]) -> SentenceEncoder | None:
    """`choice` is `auto`, `none`, a folder or a name on the hub. Only `auto` goes on without one that is missing."""
    if choice.casefold() == NONE:
        return None
    if choice.casefold() != AUTO:
        return open_encoder(choice)
    try:
        return open_encoder(default_encoder(threads))
    except CqaError as error:
        log.warning("Going on without pretrained knowledge, as %s. Set pretrained to a folder, or to none.", error)
        return None


def default_encoder(threads: Sequence[Thread]) -> str:
    """The name of the encoder that suits the language of these threads."""
    return ENGLISH if is_english(threads) else MULTILINGUAL


def is_english(threads: Sequence[Thread]) -> bool:
    sample = threads[:: 1 + len(threads) // _TEXTS_FOR_LANGUAGE]
    # A body's beginning is prose. Further down come logs and code, which are English everywhere.
    words = [word for thread in sample for word in tokenise(sentence_text(thread), 30)]
    english = sum(word in _ENGLISH_WORDS for word in words)
    return english >= _LEAST_ENGLISH_SHARE * len(words)


def open_encoder(name: str) -> SentenceEncoder:
    """Raises CqaError, with the cause, if it can be neither found nor fetched."""
    require("train", "transformers")
    folder = Path(name).expanduser()
    try:
        if folder.is_dir():
            return SentenceEncoder(folder.resolve().name, folder, _hash_of_weights(folder))
        snapshot = _fetched(name)
        return SentenceEncoder(name, snapshot, snapshot.name)
    except Exception as error:  # The hub, its HTTP client and the file readers each fail in their own way.
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        where = "read from that folder" if folder.is_dir() else "found as a folder or fetched from the model hub"
        raise CqaError(f"the sentence encoder {name} could not be {where} ({cause})") from None


def _fetched(name: str) -> Path:
    """A copy that is already on this machine is used without asking the hub."""
    from huggingface_hub import model_info, snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    def snapshot(local: bool) -> Path:
        return Path(
            snapshot_download(name, allow_patterns=_MODEL_FILES, ignore_patterns="onnx/*", local_files_only=local)
        )

    try:
        return snapshot(local=True)
    except LocalEntryNotFoundError:
        model_info(name, timeout=_HUB_SECONDS)  # The download itself would wait for minutes behind a silent firewall.
        log.info("Fetching %s from the model hub.", name)
        return snapshot(local=False)


def _hash_of_weights(folder: Path) -> str:
    digest = xxh3_128()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("*.bin")]):
        digest.update(np.memmap(path, mode="r").data)
    return f"xxh128:{digest.hexdigest()}"


def _split(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(rows, range(size, len(rows), size))
