"""Independent trees on a cluster. Either way, each is the tree that one machine would grow."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from gpureg.distributed.blocks import row_bytes
from gpureg.distributed.cluster import own_threads
from gpureg.distributed.gathering import on_worker, whole
from gpureg.distributed.tables import blocks_behind
from gpureg.distributed.tasks import task
from gpureg.distributed.team import Job, Team
from gpureg.inputs.rows import Table
from gpureg.ops.devices import (
    contiguous,
    current_device,
    map_arrays,
    namespace,
    read_only,
    to_numpy,
    to_place_of,
)
from gpureg.ops.portable.binning import code_features
from gpureg.ops.portable.rows import all_rows, terms_of
from gpureg.ops.portable.scatter import arange, expand_ranges
from gpureg.ops.spread.rows import OwnRows, SpreadRows, rows_where
from gpureg.ops.spread.sampling import Bootstrap
from gpureg.ops.spread.search import problem_of_rows
from gpureg.ops.spread.shard import posed
from gpureg.ops.structures import Features, Level, Limits, Nodes, Problem, Trees
from gpureg.ops.threads import thread_limit
from gpureg.progress import Bar
from gpureg.trees.bagging import Bag
from gpureg.trees.census import SMALL_NODE_ROWS
from gpureg.trees.grower import Growth, grow, prune
from gpureg.trees.levels import flatten, stack
from gpureg.trees.weighting import pose, top_nodes, tree_keys
from gpureg.typing import Array

# A growing tree has up to two nodes a row, each held level by level, stacked and flat.
_GROWING_BYTES = 400


def fits_one_worker(table: Table) -> bool:
    """Tell whether each worker has room for all the rows, their codes and its growing trees."""
    blocks = blocks_behind(table)
    per_row = 2 * blocks.row_bytes + table.X.shape[1]
    return all(
        blocks.n_rows * (per_row + _GROWING_BYTES * worker.threads) <= worker.room
        for worker in blocks.workers()
    )


def grow_by_trees(plant: Callable[[Table, range], Any], table: Table, numbers: range) -> list[Any]:
    """Give every worker all the rows, and have it `plant` its share of the trees."""
    blocks = blocks_behind(table)
    workers, rows, tasks = blocks.workers(), whole(blocks), []
    edges = [0, *accumulate(worker.threads for worker in workers)]
    edges = [len(numbers) * edge // edges[-1] for edge in edges]
    call = partial(on_worker, blocks.session.n_jobs, partial(_plant, plant))
    for worker, first, last in zip(workers, edges, edges[1:], strict=False):
        if first < last:
            tasks.append(task(call, rows, numbers[first:last], near=worker.address))
    return blocks.session.compute(tasks)


def _plant(plant: Callable[[Table, range], Any], table: Table, numbers: range) -> Any:
    return map_arrays(to_numpy, plant(table, numbers))


def grow_by_levels(
    features: Features,
    targets: Array,
    bag: Bag,
    limits: Limits,
    growth: Growth,
    numbers: range,
    bar: Bar,
) -> list[Trees]:
    """Do `grow_trees` on spread rows: large nodes by sums over the shards, and others whole."""
    X, weighting, trees = features.X, bag.weighting, []
    draws = None if bag.n_draws is None else Bootstrap(X.team, weighting.integers)
    for number in numbers:
        key = tree_keys(bag.seed, number, number + 1, X)
        if draws is None or bag.n_draws is None:
            weights = (weighting.fractional, weighting.copies, weighting.tally)
            rows = all_rows(X, X.shape[0])
        else:
            copies: Array = draws.copies(key, bag.n_draws)
            weights, rows = (np.empty(0), copies, bag.n_draws), rows_where(copies[0, :] > 0)
        problem = pose(targets, *weights, limits, features.traits, newton=False)
        root = top_nodes(np.array([0]), np.array(rows.shape), key, targets.shape[0])
        levels = prune(_grow_tree(features, problem, growth, rows, root), growth)
        trees.append(flatten(stack(levels), 1, features.traits.categorical))
        bar.advance()
    return trees


def _grow_tree(
    features: Features, problem: Problem, growth: Growth, rows: SpreadRows, root: Nodes
) -> list[Level]:
    X, team = features.X, features.X.team
    capacity, pool = _capacity(team, X), arange(X.shape[1], X, np.int32)
    max_depth = min(growth.max_depth or 2**31, (growth.max_leaves or 2**31) - 1)
    large = max(growth.min_rows_to_split, capacity + 1)
    top = replace(
        growth, max_depth=max_depth, min_rows_to_split=large, max_leaves=None, leaf_cost=0.0
    )
    levels, rows = grow(features, problem, top, pool, rows, root)

    # A node's rows go to one worker, with those of its neighbours in the level if they fit.
    shared = features._replace(X=None, codes=None), terms_of(rows, problem), pool
    jobs: list[Job] = []
    depths, tiers = [], []
    for depth, (level, nodes) in enumerate(zip(levels, rows.notes.levels, strict=True)):
        sizes = nodes.stop - nodes.start
        is_moved = nodes.varies & (growth.min_rows_to_split <= sizes) & (sizes <= capacity)
        is_moved &= depth < max_depth
        tiers.append([Level._make(field[~is_moved] for field in level)])
        below = replace(growth, max_depth=max_depth - depth, leaf_cost=0.0)
        for group in _groups(np.flatnonzero(is_moved), sizes, capacity):
            roots = Nodes._make(field[group] for field in nodes)
            finish = partial(_finish, team.blocks.session.n_jobs, below, (*shared, roots))
            jobs.append((finish, _piece, (X, rows, roots.start, roots.stop, problem)))
            depths.append(depth)
    for first, subtrees in zip(depths, team.relay(jobs), strict=True):
        tiers += [[] for _ in range(first + len(subtrees) - len(tiers))]
        for tier, level in zip(tiers[first:], subtrees, strict=False):
            tier.append(level)
    # Within one tree, the order of a level's nodes is that of their rows.
    joined = [(level, np.argsort(level.start)) for level in map(stack, tiers)]
    return [Level._make(field[order] for field in level) for level, order in joined]


def _capacity(team: Team, X: Array) -> int:
    """Return the most rows to gather on a worker, which leaves work for all of them."""
    assert X.slot  # The shards keep raw values, to part and to send.
    per_worker = team.n_rows / len(team.blocks.workers())
    per_row = 3 * row_bytes(X.meta) + _GROWING_BYTES
    rows = per_worker * min(team.spare_row_bytes() / per_row, 1.0)
    return max(int(rows), 2 * SMALL_NODE_ROWS)


def _groups(nodes: Array, sizes: Array, capacity: int) -> list[list[int]]:
    groups: list[list[int]] = []
    room = 0
    for node in nodes.tolist():
        if sizes[node] > room:
            groups.append([])
            room = capacity
        groups[-1].append(node)
        room -= sizes[node]
    return groups


def _piece(X: Array, own: OwnRows, start: Array, stop: Array, problem: Problem) -> tuple[Any, ...]:
    """Return a shard's rows of some nodes: which node each is in, X, and the problem's arrays."""
    xp = namespace(X)
    owner, position = expand_ranges(own.place(start), own.place(stop))
    rows = xp.take(own.rows, position)
    return owner, xp.take(X, rows, axis=0), *problem_of_rows(problem, rows)[:3]


def _finish(
    n_jobs: int | None, growth: Growth, given: tuple[Any, ...], pieces: list[tuple[Any, ...]]
) -> list[Level]:
    """Grow subtrees from the shards' pieces, with their ranges where the whole tree has them."""
    like = pieces[0][0]
    with thread_limit(own_threads(n_jobs)), current_device(like):
        xp = namespace(like)
        features, problem, pool, roots = map_arrays(lambda a: to_place_of(a, like), given)
        owner, X, targets, weights, copies = (
            contiguous(xp.concat(parts, axis=axis))
            for parts, axis in zip(zip(*pieces, strict=True), (0, 0, 1, 0, 1), strict=True)
        )
        X = read_only(X)
        codes = None if features.bins is None else code_features(X, features.bins, False)
        features = features._replace(X=X, codes=codes)
        problem = posed(problem._replace(targets=targets, weights=weights, copies=copies))
        edges = xp.cumulative_sum(roots.stop - roots.start, include_initial=True)
        # Each root is a tree of its own here, so that each may have `max_leaves`.
        own = top_nodes(edges[:-1], edges[1:], roots.key, targets.shape[0])
        own = own._replace(floor=roots.floor, ceiling=roots.ceiling)
        shift = to_numpy(roots.start - edges[:-1])
        rows = xp.astype(xp.argsort(owner, stable=True), xp.int32)
        levels = map_arrays(to_numpy, tuple(grow(features, problem, growth, pool, rows, own)[0]))
    return [
        level._replace(
            tree=level.tree * 0,
            start=level.start + shift[level.tree],
            stop=level.stop + shift[level.tree],
        )
        for level in levels
    ]
