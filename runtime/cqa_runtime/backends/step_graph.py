"""The scoring step that `cuda` and `tensorrt` run, as ONNX text. It holds no weights, so a model need not store it.

It scores one tile of users, and keeps the best. They all lie in the groups that have the highest maxima, so only
those groups are sorted.
"""

from string import Template

GROUP = 32
KEPT = 128
SMALLEST_TILE, LARGEST_TILE = KEPT * GROUP, 1 << 17
MOST_QUESTIONS = 1024
MOST_ADJUSTMENTS = 1 << 22
OUTPUTS = ("scores", "columns", "distances")

# `vectors` carry their scale. `cells` count along the rows of [question, user], and none repeats.
_STEP = """
<ir_version: 9, opset_import: ["" : 18]>
step (
    float[batch, $size] encodings, float[$size] centre, float[tile, $size] vectors, float[tile] bias,
    int64[entries] cells, float[entries] adjustments
) => (float[batch, $kept] scores, int64[batch, $kept] columns, float[batch] distances)
<
    int64[1] kept = {$kept}, int64 group = {$group}, int64[$group] in_group = {$in_group},
    int64[1] axis_1 = {1}, int64[1] axis_2 = {2},
    int64[1] as_line = {-1}, int64[2] as_rows = {0, -1}, int64[3] as_groups = {0, -1, $group}
>
{
    $product

    # TensorRT's scatter cannot add, so each cell is read and then replaced.
    line = Reshape(unadjusted, as_line)
    old_cells = Gather(line, cells)
    new_cells = Add(old_cells, adjustments)
    new_line = ScatterElements(line, cells, new_cells)
    table_shape = Shape(unadjusted)
    table = Reshape(new_line, table_shape)

    grouped = Reshape(table, as_groups)
    maxima = ReduceMax <keepdims = 0> (grouped, axis_2)
    best_maxima, best_groups = TopK <axis = 1> (maxima, kept)

    first_columns = Mul(best_groups, group)
    first_of_group = Unsqueeze(first_columns, axis_2)
    members_by_group = Add(first_of_group, in_group)
    members = Reshape(members_by_group, as_rows)
    member_scores = GatherElements <axis = 1> (table, members)

    $choice

    from_centre = Sub(encodings, centre)
    distances = ReduceL2 <keepdims = 0> (from_centre, axis_1)
}
"""

_IN_FLOAT32 = {
    "product": "unadjusted = Gemm <transB = 1> (encodings, vectors, bias)",
    "choice": """
    scores, places = TopK <axis = 1> (member_scores, kept)
    columns = GatherElements <axis = 1> (members, places)
    """,
}

# Only the product is rounded. Those whom it picks are scored again in float32.
_IN_FLOAT16 = {
    "product": """
    half_encodings = Cast <to = 10> (encodings)
    half_vectors = Cast <to = 10> (vectors)
    half_columns = Transpose(half_vectors)
    half_products = MatMul(half_encodings, half_columns)
    products = Cast <to = 1> (half_products)
    unadjusted = Add(products, bias)
    """,
    "choice": """
    rough_scores, places = TopK <axis = 1> (member_scores, kept)
    picked = GatherElements <axis = 1> (members, places)
    picked_vectors = Gather(vectors, picked)
    encoding_rows = Unsqueeze(encodings, axis_1)
    terms = Mul(picked_vectors, encoding_rows)
    exact_products = ReduceSum <keepdims = 0> (terms, axis_2)
    rough_products = GatherElements <axis = 1> (products, picked)
    corrections = Sub(exact_products, rough_products)
    exact_scores = Add(rough_scores, corrections)
    scores, order = TopK <axis = 1> (exact_scores, kept)
    columns = GatherElements <axis = 1> (picked, order)
    """,
}


def step_text(size: int, precision: str) -> str:
    """For vectors of this size."""
    parts = _IN_FLOAT16 if precision == "float16" else _IN_FLOAT32
    in_group = ", ".join(map(str, range(GROUP)))
    return Template(_STEP).substitute(parts, size=size, kept=KEPT, group=GROUP, in_group=in_group)


def step_graph(size: int, precision: str) -> bytes:
    from onnx.parser import parse_model

    graph: bytes = parse_model(step_text(size, precision)).SerializeToString()
    return graph
