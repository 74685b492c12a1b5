"""The Triton kernels of the fused step. Vectors are padded with zeros to DEPTH, a multiple of COLUMNS.

A group is GROUP consecutive slots. Sizes that change from call to call are not specialised on, so that each kernel
is compiled once.
"""

import triton
import triton.language as tl

COLUMNS = tl.constexpr(32)


@triton.jit(do_not_specialize=["questions", "groups"])
def bound_groups(
    half_encodings: tl.tensor,
    half_vectors: tl.tensor,
    scale: tl.tensor,
    raised_bias: tl.tensor,
    bounds: tl.tensor,
    questions: tl.int32,
    groups: tl.int32,
    DEPTH: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    """bounds[question, group] = the most that any member scores, unadjusted. A program takes ROWS by SLOTS."""
    # Programs that run side by side share their users, so the user matrix is read from memory once.
    row_blocks = (questions + ROWS - 1) // ROWS
    rows = tl.program_id(0) % row_blocks * ROWS + tl.arange(0, ROWS)
    block = (tl.program_id(0) // row_blocks).to(tl.int64)
    slots = block * SLOTS + tl.arange(0, SLOTS)
    is_question = rows[:, None] < questions

    products = tl.zeros((ROWS, SLOTS), tl.float32)
    for first in range(0, DEPTH, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        left = tl.load(half_encodings + rows[:, None] * DEPTH + columns[None, :], mask=is_question, other=0)
        right = tl.load(half_vectors + slots[None, :] * DEPTH + columns[:, None])
        products = tl.dot(left, right, products)

    highest = products * tl.load(scale + slots)[None, :] + tl.load(raised_bias + slots)[None, :]
    maxima = tl.max(tl.reshape(highest, (ROWS, SLOTS // GROUP, GROUP)), 2)
    own_groups = block * (SLOTS // GROUP) + tl.arange(0, SLOTS // GROUP)
    tl.store(bounds + rows[:, None] * groups + own_groups[None, :], maxima, mask=is_question)


@triton.jit
def _exact_scores(
    encodings: tl.tensor,
    vectors: tl.tensor,
    scale: tl.tensor,
    bias: tl.tensor,
    rows: tl.tensor,
    slots: tl.tensor,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """The float32 score of slots[i, j] for the question rows[i], unadjusted."""
    columns = tl.arange(0, COLUMNS)[None, None, :]
    left = encodings + rows[:, None, None] * DEPTH + columns
    right = vectors + slots[:, :, None].to(tl.int64) * DEPTH + columns
    terms = tl.load(left) * tl.load(right)
    for first in tl.static_range(COLUMNS, DEPTH, COLUMNS):
        terms += tl.load(left + first) * tl.load(right + first)
    return tl.sum(terms, 2) * tl.load(scale + slots) + tl.load(bias + slots)


@triton.jit(do_not_specialize=["entry_rows", "entry_slots", "entry_values", "entries", "groups"])
def raise_bounds(
    encodings: tl.tensor,
    vectors: tl.tensor,
    scale: tl.tensor,
    raised_bias: tl.tensor,
    entry_rows: tl.tensor,
    entry_slots: tl.tensor,
    entry_values: tl.tensor,
    bounds: tl.tensor,
    entries: tl.int32,
    groups: tl.int32,
    DEPTH: tl.constexpr,
    GROUP: tl.constexpr,
    ENTRIES: tl.constexpr,
) -> None:
    """Make the bounds hold for users who have a bonus. Any other adjustment leaves them true, if loose."""
    own = tl.program_id(0) * ENTRIES + tl.arange(0, ENTRIES)
    rows = tl.load(entry_rows + own, mask=own < entries, other=0)
    slots = tl.load(entry_slots + own, mask=own < entries, other=0)[:, None]
    bonuses = tl.load(entry_values + own, mask=own < entries, other=0)[:, None]
    highest = _exact_scores(encodings, vectors, scale, raised_bias, rows, slots, DEPTH) + bonuses
    tl.atomic_max(bounds + rows[:, None] * groups + slots // GROUP, highest, mask=bonuses > 0)


@triton.jit(do_not_specialize=["entry_starts", "entry_users", "entry_values", "picks", "width"])
def rescore_groups(
    encodings: tl.tensor,
    vectors: tl.tensor,
    scale: tl.tensor,
    bias: tl.tensor,
    users: tl.tensor,
    entry_starts: tl.tensor,
    entry_users: tl.tensor,
    entry_values: tl.tensor,
    picked_groups: tl.tensor,
    scores: tl.tensor,
    picks: tl.int32,
    width: tl.int32,
    DEPTH: tl.constexpr,
    GROUP: tl.constexpr,
    PICKS: tl.constexpr,
) -> None:
    """scores[pick, member] in float32, adjusted. Each question has `width` picks in a row, and a pick is a group."""
    # Past the end, a program repeats the last pick.
    own = tl.minimum(tl.program_id(0) * PICKS + tl.arange(0, PICKS), picks - 1)
    rows = own // width
    members = tl.arange(0, GROUP)[None, :]
    slots = tl.load(picked_groups + own)[:, None] * GROUP + members
    exact = _exact_scores(encodings, vectors, scale, bias, rows, slots, DEPTH)

    # A binary search of the question's entries for the last one whose user is not past the member's.
    member_users = tl.load(users + slots)
    starts = tl.load(entry_starts + rows)
    left = tl.load(entry_starts + rows + 1) - starts
    has_entries = tl.broadcast_to(left[:, None] > 0, (PICKS, GROUP))
    found = tl.broadcast_to(starts[:, None], (PICKS, GROUP))
    longest = tl.max(left, 0)
    while longest > 1:
        middle = found + left[:, None] // 2
        found = tl.where(tl.load(entry_users + middle, mask=has_entries, other=0) <= member_users, middle, found)
        left -= left // 2
        longest -= longest // 2
    is_adjusted = has_entries & (tl.load(entry_users + found, mask=has_entries, other=0) == member_users)
    adjustments = tl.load(entry_values + found, mask=is_adjusted, other=0)
    tl.store(scores + own[:, None] * GROUP + members, exact + adjustments)
