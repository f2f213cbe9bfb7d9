"""Loops that find the shapes in a label image, their corners, and the rings through those.

A corner's place is y << 32 | x. Its weight is the shape's mixed second difference there: ±1, or ±2
where the shape touches itself diagonally.
"""

import numpy as np

from dgmm.kernels.compiling import kernel, subroutine

Array = np.ndarray


@subroutine
def _root(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _unite(pairs: Array, parents: Array) -> None:
    for pair in range(len(pairs)):
        a, b = _root(parents, pairs[pair, 0]), _root(parents, pairs[pair, 1])
        parents[max(a, b)] = min(a, b)
    groups = 0
    for node in range(parents.size):  # A parent comes first, so it has its number by now.
        is_root = parents[node] == node
        parents[node] = groups if is_root else parents[parents[node]]
        groups += is_root


def groups_of(count: int, pairs: Array) -> Array:
    """Each node's group, numbered in order, given (n, 2) pairs that are in the same one."""
    parents = np.arange(count, dtype=np.int32)
    _unite(np.ascontiguousarray(pairs, np.int32), parents)
    return parents


def shapes_of(labels: Array) -> Array:
    """Each pixel's shape, from 1, or 0 where its label is. Shapes are joined by pixels' sides."""
    starts = labels > 0
    starts[:, 1:] &= labels[:, 1:] != labels[:, :-1]
    runs = np.cumsum(starts, dtype=np.int32).reshape(labels.shape) * (labels > 0)
    # Two runs that overlap do so where one of them starts.
    meet = np.flatnonzero((labels[1:] == labels[:-1]) & (starts[1:] | starts[:-1]))
    pairs = np.column_stack([runs[1:].ravel()[meet], runs[:-1].ravel()[meet]])
    return groups_of(runs.max() + 1, pairs).take(runs)


@kernel
def _corners(framed: Array, origin: int, owners: Array, places: Array, weights: Array) -> int:
    found = 0
    for y in range(framed.shape[0] - 1):
        for x in range(framed.shape[1] - 1):
            a, b, c, d = framed[y, x], framed[y, x + 1], framed[y + 1, x], framed[y + 1, x + 1]
            if (a == b and c == d) or (a == c and b == d):
                continue
            for turn, shape in enumerate((a, b, c, d)):
                seen = (turn > 0 and shape == a) or (turn > 1 and shape == b)
                if shape == 0 or seen or (turn > 2 and shape == c):
                    continue
                weight = int(a == shape) - int(b == shape) - int(c == shape) + int(d == shape)
                owners[found], places[found], weights[found] = shape, origin + (y << 32) + x, weight
                found += weight != 0
    return found


def corners_of(shapes: Array, top: int, left: int) -> tuple[Array, Array, Array]:
    """Each corner's shape, place and weight, in order of place."""
    found = tuple(np.empty(4 * shapes.size + 1, kind) for kind in ("i4", "i8", "i1"))
    count = _corners(np.pad(shapes, 1), top << 32 | left, *found)
    return found[0][:count], found[1][:count], found[2][:count]


@kernel
def _walk(owners: Array, columns: Array, weights: Array, scratch: tuple, results: tuple) -> int:
    (above, upright), (path, ends) = scratch, results
    # Along a row, corners 2n and 2n + 1 share an edge. Down a column they pair up the same way.
    for turn in range(owners.size):
        # At a diagonal touch a ring goes round the outside's corner, so it never meets itself.
        corner = turn if weights[turn] != 2 else turn + 1 if turn & 1 else turn - 1
        other = above[columns[corner]]
        above[columns[corner]] = corner if other < 0 else -1
        if other >= 0:
            upright[corner], upright[other] = other, corner
    length = rings = 0
    for first in range(owners.size):
        if upright[first] < 0:
            continue
        corner, across = first, first == 0 or owners[first] != owners[first - 1]
        while True:
            other = corner ^ 1 if across else upright[corner]
            if not across:
                upright[corner] = upright[other] = -1
            path[length], length = corner, length + 1
            corner, across = other, not across
            if corner == first:
                break
        path[length], length = first, length + 1
        ends[rings], rings = length, rings + 1
    return rings


def rings_of(owners: Array, columns: Array, weights: Array) -> tuple[Array, Array]:
    """A path of closed rings, as indices of corners, and where each ring ends in it.

    Corners are in order of shape and place, with those of weight ±2 given twice. A shape's first
    ring is its shell, and its holes run the other way round.
    """
    count = len(owners)
    scratch = np.full(columns.max() + 1, -1, np.intp), np.empty(count, np.intp)
    path, ends = np.empty(count + count // 4, np.intp), np.empty(count // 4, np.intp)
    ends = ends[: _walk(owners, columns, weights, scratch, (path, ends))]
    return path[: ends[-1]], ends
