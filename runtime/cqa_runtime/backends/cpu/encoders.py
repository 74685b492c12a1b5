"""Question encoders for the tuned CPU back end, run from the model's plain arrays."""

import numpy as np

from cqa_runtime.backends.cpu.simd import LANES, add, inlined, kernel, maximum, splat
from cqa_runtime.backends.cpu.tiles import PANEL, ROWS, affine, load_panel_row, round_up, store_panel_row, to_panels
from cqa_runtime.store.model import SMALLEST_NORM, ExpertModel


class BagEncoder:
    def __init__(self, model: ExpertModel) -> None:
        self._embedding = model.encoder["embedding"]

    def __call__(self, tokens: np.ndarray) -> np.ndarray:
        return _encode_bags(tokens, self._embedding)


class CnnEncoder:
    """A convolution is a sum of per-word products, so each distinct word of a batch is multiplied once."""

    def __init__(self, model: ExpertModel) -> None:
        regions = model.manifest.settings["regions"]
        dense = model.encoder["dense.weight"]
        self._embedding = model.encoder["embedding.weight"]
        self._dimensions = len(dense)
        filters = dense.shape[1] // len(regions)
        spare = -filters % PANEL
        panels, biases = [], []
        for index, region in enumerate(regions):
            weight = model.encoder[f"filters.{index}.weight"]
            by_offset = [to_panels(weight[:, :, offset]) for offset in range(region)]
            panels.append(np.stack(by_offset, axis=1).reshape(-1, PANEL, order="C"))
            biases.append(np.pad(model.encoder[f"filters.{index}.bias"], (0, spare)))
        depth = self._embedding.shape[1]
        stacked = np.concatenate(panels).reshape(-1, depth, PANEL)
        padded_dense = np.pad(dense.reshape(len(dense), len(regions), filters), ((0, 0), (0, 0), (0, spare)))
        self._weights = (
            np.repeat(np.array(regions), (filters + spare) // PANEL),
            to_panels(stacked.transpose(0, 2, 1).reshape(-1, depth)),
            np.concatenate(biases),
            to_panels(padded_dense.reshape(len(dense), -1)),
            np.pad(model.encoder["dense.bias"], (0, -len(dense) % PANEL)),
        )

    def __call__(self, tokens: np.ndarray) -> np.ndarray:
        return _encode_cnn(tokens, self._embedding, *self._weights, self._dimensions)


@kernel
def _normalise(vectors: np.ndarray) -> np.ndarray:
    for vector in vectors:
        squares = 0.0
        for value in vector:
            squares += value * value
        factor = np.float32(1 / max(np.sqrt(squares), SMALLEST_NORM))
        for column in range(len(vector)):
            vector[column] *= factor
    return vectors


@kernel
def _encode_bags(tokens: np.ndarray, embedding: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(tokens), embedding.shape[1]), np.float32)
    for row in range(len(tokens)):
        for token in tokens[row]:
            if token:
                for column in range(embedding.shape[1]):
                    sums[row, column] += embedding[token, column]
    return _normalise(sums)


@kernel
def _distinct_words(tokens: np.ndarray, embedding: np.ndarray, widest: int) -> tuple[np.ndarray, ...]:
    """The vectors of the batch's words (row 0 is padding), each token's row among them, and padded lengths."""
    count, length = tokens.shape
    mask = 1
    while mask < 2 * min(tokens.size, len(embedding)):
        mask = 2 * mask + 1
    table = np.zeros(mask + 1, np.int32)
    words = np.zeros(min(tokens.size, len(embedding)) + 1, np.int32)
    rows = np.zeros((count, max(length, widest)), np.int32)
    lengths = np.full(count, widest, np.int32)
    distinct = 1
    for question in range(count):
        for position in range(length):
            token = tokens[question, position]
            if token:
                slot = token & mask
                while table[slot] and words[table[slot]] != token:
                    slot = (slot + 1) & mask
                if not table[slot]:
                    table[slot], words[distinct] = distinct, token
                    distinct += 1
                rows[question, position] = table[slot]
                lengths[question] = max(widest, position + 1)
    vectors = np.zeros((round_up(distinct, ROWS), embedding.shape[1]), np.float32)
    for row in range(1, distinct):
        for column in range(embedding.shape[1]):
            vectors[row, column] = embedding[words[row], column]
    return vectors, rows, lengths


@inlined
def _aligned_matrix(rows: int, columns: int) -> np.ndarray:
    memory = np.empty(rows * columns + LANES, np.float32)
    start = np.int64(-memory.ctypes.data // 4) % LANES
    return memory[start : start + rows * columns].reshape(rows, columns)


@kernel
def _pool(
    products: np.ndarray, rows: np.ndarray, lengths: np.ndarray, bias: np.ndarray, out: np.ndarray, column: int
) -> None:
    """ReLU and 1-max pooling over every window, for one panel of filters."""
    region, words = products.shape[:2]
    initial, zero = load_panel_row(bias, column), splat(0.0)
    for question in range(len(rows)):
        best = zero, zero, zero
        for start in range(lengths[question] - region + 1):
            sums = initial
            for offset in range(region):
                part = load_panel_row(products, (offset * words + rows[question, start + offset]) * PANEL)
                sums = add(sums[0], part[0]), add(sums[1], part[1]), add(sums[2], part[2])
            best = maximum(best[0], sums[0]), maximum(best[1], sums[1]), maximum(best[2], sums[2])
        store_panel_row(out, question * out.shape[1] + column, best)


@kernel
def _encode_cnn(
    tokens: np.ndarray,
    embedding: np.ndarray,
    regions: np.ndarray,
    filters: np.ndarray,
    filter_bias: np.ndarray,
    dense: np.ndarray,
    dense_bias: np.ndarray,
    dimensions: int,
) -> np.ndarray:
    widest = max(regions)
    vectors, rows, lengths = _distinct_words(tokens, embedding, widest)
    products = _aligned_matrix(widest * len(vectors), PANEL).reshape(widest, len(vectors), PANEL)
    pooled = _aligned_matrix(round_up(len(tokens), ROWS), len(filter_bias))
    pooled[len(tokens) :] = 0
    no_bias = np.zeros(PANEL, np.float32)
    panel = 0
    for group, region in enumerate(regions):
        for offset in range(region):
            affine(vectors, filters[panel : panel + 1], no_bias, products[offset])
            panel += 1
        _pool(products[:region], rows, lengths, filter_bias, pooled, group * PANEL)
    encodings = _aligned_matrix(len(pooled), len(dense_bias))
    affine(pooled, dense, dense_bias, encodings)
    return _normalise(encodings[: len(tokens), :dimensions].copy())
