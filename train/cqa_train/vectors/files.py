"""Vectors in the word2vec and GloVe file formats."""

from collections.abc import Container, Iterable
from pathlib import Path

import numpy as np

from cqa_runtime.formats.text import numbered_lines
from cqa_runtime.support.errors import CqaError, InputError, require
from cqa_runtime.support.files import open_output

Vectors = dict[str, np.ndarray]


def read_vectors(path: Path, wanted: Container[str], size: int) -> Vectors:
    """The wanted names' vectors, from text with or without a header line, or from a word2vec .bin file."""
    vectors: Vectors = {}
    for name, vector in _binary(path) if ".bin" in path.suffixes else _text(path):
        if len(vector) != size:
            raise CqaError(f"{path} has {len(vector)} dimensions, and the settings ask for {size}")
        if name in wanted:
            vectors[name] = vector
        elif name.casefold() in wanted:
            vectors.setdefault(name.casefold(), vector)
    if not vectors:
        raise CqaError(f"{path} has no vector for any word or user of these threads")
    return vectors


def write_vectors(path: Path, names: Iterable[str], table: np.ndarray) -> None:
    with open_output(path) as stream:
        stream.write(f"{len(table)} {table.shape[1]}\n".encode())
        for name, vector in zip(names, table, strict=True):
            stream.write(f"{name} {' '.join(map(str, vector))}\n".encode())


def starting_table(names: list[str], vectors: Vectors, size: int, seed: int) -> np.ndarray:
    """A row per name. Names with no vector start small and random."""
    table = np.random.default_rng(seed).normal(0, 0.1, (len(names), size)).astype(np.float32)
    for row, name in enumerate(names):
        table[row] = vectors.get(name, table[row])
    return table


def _text(path: Path) -> Iterable[tuple[str, np.ndarray]]:
    size = 0
    for number, line in numbered_lines(path):
        if line.isspace():
            continue
        try:
            fields = line.rstrip().split(" ")
            if not size and len(fields) == 2 and all(map(str.isdigit, fields)):
                size = int(fields[1])
                continue
            size = size or len(fields) - 1
            vector = np.array(fields[-size:], np.float32)
            if len(fields) <= size or not np.isfinite(vector).all():
                raise ValueError(f"expected a name and {size} finite numbers")
        except ValueError as error:
            raise InputError(path, number, error) from None
        yield " ".join(fields[:-size]), vector


def _binary(path: Path) -> Iterable[tuple[str, np.ndarray]]:
    require("word2vec", "gensim")
    from gensim.models import KeyedVectors

    try:
        loaded = KeyedVectors.load_word2vec_format(str(path.resolve()), binary=True)
    except (ValueError, EOFError) as error:
        raise CqaError(f"{path} is not a binary word2vec file: {error}") from None
    return zip(loaded.index_to_key, loaded.vectors, strict=True)
