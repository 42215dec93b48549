"""The native search, against counts of multiplies that are made here."""

import functools
import itertools
import math
from collections import Counter

import networkx
import numpy as np
import opt_einsum
import pytest

import fiberfuse as ff
from fiberfuse.errors import OptionError
from fiberfuse.estimation.networks import Network, Samples
from fiberfuse.estimation.statistics import PatternStatistics, dense_statistics
from fiberfuse.estimation.trees import TreeLeaf
from fiberfuse.kernels.search.trials import Cancelled, Trial
from fiberfuse.planning.search import rounds
from fiberfuse.planning.search.paths import path_of
from fiberfuse.planning.search.sketches import MULTIPLIES, Sketch, core_of
from fiberfuse.planning.search.sliced import trees_for_slices
from fiberfuse.planning.search.strategy import find_trees


def random_sketch(seed, count):
    """With shared and lone indices, outputs, scalars, extents of 1 and, often, several parts."""
    rng = np.random.default_rng(seed)
    extents = rng.integers(1, 6, count + 2).tolist() if seed % 3 else [2] * (count + 2)
    ranks = rng.integers(0, 4, count)
    terms = [rng.choice(len(extents), rank, replace=False).tolist() for rank in ranks]
    output = sorted({index for term in terms for index in term if rng.random() < 2 / count})[:4]
    return Sketch(terms, [None] * count, extents, output, MULTIPLIES)


def on_graph(graph, bond=2):
    label = {frozenset(edge): number for number, edge in enumerate(graph.edges)}
    terms = [[label[frozenset((v, w))] for w in graph[v]] for v in graph]
    return Sketch(terms, [None] * len(terms), [bond] * len(label), [])


def volume(sketch, indices):
    return math.prod(sketch.extents[index] for index in indices)


def steps_of(sketch, path):
    """The multiplies and the entries of each step. Lone indices are summed beforehand."""
    uses = Counter(itertools.chain(sketch.output, *sketch.terms))
    alive, steps = [{i for i in term if uses[i] > 1} for term in sketch.terms], []
    for step in path:
        taken = [alive.pop(position) for position in sorted(step, reverse=True)]
        uses.subtract(itertools.chain(*taken))
        touched = set().union(*taken)
        alive.append({index for index in touched if uses[index]})
        uses.update(alive[-1])
        steps.append((volume(sketch, touched), volume(sketch, alive[-1])))
    assert len(alive) == 1
    return steps


def multiplies(sketch, path):
    return sum(count for count, _ in steps_of(sketch, path))


def fewest_multiplies(sketch):
    everything = frozenset(range(len(sketch.terms)))

    @functools.cache
    def kept(part):
        outside = {i for n in everything - part for i in sketch.terms[n]} | {*sketch.output}
        return {index for n in part for index in sketch.terms[n]} & outside

    @functools.cache
    def least(part):
        sizes = range(1, len(part) // 2 + 1)
        halves = [frozenset(c) for size in sizes for c in itertools.combinations(part, size)]
        splits = ((half, part - half) for half in halves)
        costs = (least(a) + least(b) + volume(sketch, kept(a) | kept(b)) for a, b in splits)
        return min(costs, default=0)

    return least(everything)


def expression_of(sketch):
    *words, kept = ("".join(map(opt_einsum.get_symbol, t)) for t in (*sketch.terms, sketch.output))
    return ",".join(words) + "->" + kept


def shapes_of(sketch):
    return [tuple(sketch.extents[index] for index in term) for term in sketch.terms]


def planned_path(sketch, **options):
    return ff.plan(expression_of(sketch), *map(ff.TensorSpec, shapes_of(sketch)), **options).path


STARTS = {
    "greedy": lambda trial: trial.grow_greedily(1.0, 0.3),
    "least fill": lambda trial: trial.eliminate(1.0, 0.2),
    "least size": lambda trial: trial.eliminate(0.0, 0.0),
    "bisection": lambda trial: trial.bisect(0.3),
    "sweep": lambda trial: trial.sweep(0.01),
    "absorbing first": lambda trial: (trial.absorb(), trial.grow_greedily(0.0, 0.0)),
}


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("count", [2, 3, 5, 9, 30, 150])
def test_every_move_leaves_a_tree_that_costs_what_is_said(start, count):
    for seed in range(12):
        sketch = random_sketch(seed, count)
        trial, costs = Trial(sketch.graph(), seed, bytearray(1)), []
        for move in (STARTS[start], lambda t: t.anneal(9, 1.0, 0.1), lambda t: t.reorder(6, 0.0)):
            move(trial)
            costs.append(multiplies(sketch, path_of(trial.pairs, count)))
            assert trial.cost == pytest.approx(costs[-1], rel=1e-5)
        assert costs[2] <= costs[1]


@pytest.mark.parametrize("move", [lambda t: t.anneal(60, 0.1, 0.01), lambda t: t.reorder(6, 0.0)])
def test_a_tree_of_several_windows_is_improved_in_all_of_them(move):
    """A thousand forms u A B v, in each of which A B is made first."""
    forms, n = 1000, 30
    form = [[0, 1], [1, 2], [0], [2]]
    terms = [[3 * k + index for index in term] for k in range(forms) for term in form]
    sketch = Sketch(terms, [None] * len(terms), [n] * 3 * forms, [], MULTIPLIES)
    trial = sketch.trial()
    trial.follow((4 * k, 4 * k + 1) for k in range(forms))
    trial.grow_greedily(1.0, 0.0)
    assert trial.cost > forms * n**3
    move(trial)
    cost = multiplies(sketch, path_of(trial.pairs, len(terms)))
    assert trial.cost == pytest.approx(cost, rel=1e-5)
    assert cost < 3 * forms * n**2


@pytest.mark.parametrize("seed", range(30))
def test_optimal_has_the_fewest_multiplies(seed):
    sketch = random_sketch(seed, 3 + seed % 6)
    assert multiplies(sketch, planned_path(sketch, optimize="optimal")) == fewest_multiplies(sketch)


def test_optimal_is_no_worse_than_opt_einsums_dynamic_programming():
    sketch = on_graph(networkx.random_regular_graph(3, 16, 0))
    sketch = sketch._replace(extents=np.random.default_rng(0).integers(2, 9, 24).tolist())
    theirs, _ = opt_einsum.contract_path(
        expression_of(sketch), *shapes_of(sketch), shapes=True, optimize="dp"
    )
    assert multiplies(sketch, planned_path(sketch, optimize="optimal")) <= multiplies(
        sketch, theirs
    )


def test_optimal_refuses_what_it_cannot_do_exactly():
    sketch = on_graph(networkx.cycle_graph(21))
    with pytest.raises(OptionError, match=r"21 is too large.*auto-hq"):
        planned_path(sketch, optimize="optimal")
    assert len(planned_path(sketch, optimize="dp")) == 20


@pytest.mark.parametrize("seed", range(25))
def test_many_factors_give_numpys_values(seed):
    sketch, rng = random_sketch(seed, 7 + seed), np.random.default_rng(seed)
    arrays = [rng.uniform(1, 2, shape) * (rng.random(shape) < 0.95) for shape in shapes_of(sketch)]
    operands = [ff.SparseTensor.from_dense(a) if rng.random() < seed % 3 / 2 else a for a in arrays]
    expected = opt_einsum.contract(expression_of(sketch), *arrays, optimize="greedy")
    found = ff.contract(expression_of(sketch), *operands, format="dense")
    np.testing.assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize("sides", [(14, 14), (40, 10), (19, 19)])
def test_a_grid_costs_little_more_than_its_sweep_row_by_row(sides):
    sketch = on_graph(networkx.grid_2d_graph(*sides))
    by_rows = [(0, 1)] + [(0, last) for last in range(len(sketch.terms) - 2, 0, -1)]
    assert multiplies(sketch, planned_path(sketch)) < 2 * multiplies(sketch, by_rows)


def test_the_threads_do_not_bear_on_the_tree():
    sketch, effort = on_graph(networkx.random_regular_graph(3, 160, 1)), rounds.USUAL
    effort = effort._replace(most=6e7)
    found = [rounds.good_trees(sketch, effort, threads, math.inf) for threads in (1, 2, 5)]
    assert len(found[0]) > 1
    assert found[0] == found[1] == found[2]


def test_vectors_and_covered_matrices_are_absorbed():
    ring = on_graph(networkx.complete_graph(5))
    terms = [*ring.terms, *([index] for index in range(10)), [0, 1]]
    core = core_of(Sketch(terms, [None] * len(terms), ring.extents, []))
    assert sorted(map(sorted, core.sketch.terms)) == sorted(map(sorted, ring.terms))


def test_a_few_more_multiplies_buy_a_smaller_peak():
    """(A B) C has fewer multiplies than A (B C), but stores 20 x 200 entries and not 90 x 30."""
    sketch = Sketch([[0, 1], [1, 2], [2, 3]], [None] * 3, [20, 90, 200, 30], [0, 3])
    inputs, sizes = sketch.terms, dict(enumerate(sketch.extents))
    free, tight = (ff.PathOptimizer()(inputs, [0, 3], sizes, limit) for limit in (None, 3000))
    assert steps_of(sketch, free)[0][1] == 20 * 200
    assert steps_of(sketch, tight)[0][1] == 90 * 30


@pytest.mark.parametrize(("power", "products"), [(4, 2), (32, 5), (31, 8), (100, 8)])
def test_a_power_is_taken_by_squaring(power, products):
    n, rng = 200, np.random.default_rng(power)
    a = rng.random((n, n)) / (n / 2)
    factors = " ".join(f"A(i{k},i{k + 1})" for k in rng.permutation(power))
    p = ff.plan(f"X(i0,i{power}) = {factors}", a)
    assert p.report.multiplies == products * n**3
    np.testing.assert_allclose(p(a), np.linalg.matrix_power(a, power), rtol=1e-11)


def test_a_power_on_a_vector_is_not_taken_by_squaring():
    n, factors = 400, " ".join(f"A(i{k},i{k + 1})" for k in range(32))
    p = ff.plan(f"y(i0) = {factors} x(i32)", ff.TensorSpec((n, n)), ff.TensorSpec((n,)))
    assert p.report.multiplies == 32 * n**2


@pytest.mark.parametrize(
    "change",
    [{"terms": [[0, 0], [1]]}, {"terms": [[0], [2]]}, {"output": [-1]}, {"densities": [None]}],
)
def test_a_malformed_network_is_refused(change):
    with pytest.raises(ValueError, match=r"index|density"):
        Sketch([[0], [1]], [None] * 2, [2, 2], [])._replace(**change).graph()


@pytest.mark.parametrize("pairs", [[(0, 0)], [(0, 3)], [(-1, 0)], [(0, 1), (1, 2)]])
def test_malformed_pairs_are_refused(pairs):
    with pytest.raises(ValueError, match="cannot be joined"):
        on_graph(networkx.cycle_graph(3)).trial().follow(pairs)


def test_a_trial_stops_when_it_is_cancelled():
    cancelled = bytearray(1)
    trial = Trial(on_graph(networkx.cycle_graph(50)).graph(), 0, cancelled)
    trial.grow_greedily(1.0, 0.0)
    cancelled[0] = 1
    with pytest.raises(Cancelled):
        trial.anneal(10**15, 1.0, 0.1)


def test_a_tree_for_slices_repeats_little_work():
    sketch = on_graph(networkx.grid_2d_graph(12, 12))
    leaves = [
        TreeLeaf(n, dense_statistics((2,) * len(term)), tuple(map(str, term)))
        for n, term in enumerate(sketch.terms)
    ]

    def sliced_multiplies(path, most):
        """Cut, one at a time, the index that leaves the fewest entries in oversized products."""
        extents, slices = [*sketch.extents], 1

        def steps(without=None):
            cut = [1 if index == without else extent for index, extent in enumerate(extents)]
            return steps_of(sketch._replace(extents=cut), path)

        while max(entries for _, entries in steps()) > most:
            index = min(range(len(extents)), key=lambda i: sum(n for _, n in steps(i) if n > most))
            extents[index], slices = 1, 2 * slices
        return slices * sum(count for count, _ in steps())

    trees = trees_for_slices(Network(leaves, (), Samples()), 2**10, 1)
    ours = sliced_multiplies(path_of(trees[-1], len(leaves)), 2**10)
    assert ours < sliced_multiplies(planned_path(sketch), 2**10) / 1.5


def test_a_network_in_slices_keeps_its_value():
    sketch, rng = on_graph(networkx.grid_2d_graph(5, 5), bond=8), np.random.default_rng(0)
    arrays = [rng.random(shape) for shape in shapes_of(sketch)]
    p = ff.plan(expression_of(sketch), *arrays, memory_limit="1MB")
    assert p.report.to_dict()["slices"]["count"] > 1
    expected = opt_einsum.contract(expression_of(sketch), *arrays, optimize="greedy")
    np.testing.assert_allclose(p(*arrays), expected, rtol=1e-11)


@pytest.mark.filterwarnings("error")
def test_a_call_of_days_says_so_before_it_starts():
    """Its operands are one number, broadcast, and the warning ends the call."""
    a = np.broadcast_to(1.0, (10**6, 10**6))
    with pytest.raises(RuntimeWarning, match=r"estimated to take \S+ days"):
        ff.contract("ij,jk,ki->", a, a, a, threads=1, memory_limit="1GB")


@pytest.mark.parametrize("parent", [lambda n: n, lambda n: n // 2, lambda n: 0])
def test_a_long_sparse_product_is_estimated_once_and_its_patterns_are_not_read(parent):
    """A chain, a tree and a star."""
    rng, count = np.random.default_rng(0), 5000
    matrix = ff.SparseTensor.from_dense(rng.random((100, 100)) < 0.02)
    known = PatternStatistics(matrix.pattern)
    leaves = [TreeLeaf(n, known, (str(parent(n)), str(n + 1))) for n in range(count)]
    network = Network(leaves, ("0", str(count)), Samples())
    find_trees(network, None)
    assert not network.detailed
    assert network.joins < 2 * count
