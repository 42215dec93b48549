"""The native search, in rounds of trials that grow longer while more effort is deserved.

A round's trials follow from the earlier rounds' results alone, and each has a seed of its own. So
the threads, and the order in which they finish, do not bear on the tree.
"""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

from fiberfuse.errors import OptionError
from fiberfuse.estimation.trees import Pairs
from fiberfuse.kernels.crew import Calls
from fiberfuse.kernels.search.trials import MOST_EXACT_TENSORS, Hypergraph, Trial
from fiberfuse.planning.search.sketches import MULTIPLIES, Sketch, core_of
from fiberfuse.runtime.threads import share

# Work is in nanoseconds on one thread, as the kernels count them.
_MOVE_WORK = 45.0  # of one sweep, for each tensor
_START_WORK = 6000.0  # of growing and reordering a tree, for each tensor
_FREE_WORK = 2e4  # for each tensor: less than its full estimate takes
_WORTH_THREADS = 2e6  # less does not repay waking the helpers
_EXPECTED_RUNS = 30  # of a network, whose trees differ so much that some search must be made

# The numbers from here on were set by trying others on large networks of many families.
_FIRST_SWEEPS, _SWEEPS_PER_TENSOR = 24, 40
_FEWEST_TRIALS, _MOST_TRIALS = 4, 64
_KEPT = 6
_WAYS = 5  # to grow a tree
# Trees take their large shape between the first two temperatures, and the rest only tidies up.
_HOT, _WARM, _COOL, _COLD = 0.7, 0.16, 0.1, 0.02
_REHEATED = 0.3
_FEWEST_HOT_SWEEPS = 300  # fewer cannot mend what heat undoes
_REORDERED_PARTS, _REORDERED_SHARE = 7, 2e-3
_NOTICED_GAIN = 1.01
_NEGLIGIBLE = 0.01  # of the run: until so much is spent, rounds without a gain end nothing
_BRIEF = 1 / 32  # of the most effort
_MANY_KNOTS = 100  # tensors that cannot be absorbed, for which the most effort may be spent
# A tree that is too large by more than the first, or fits only at more than the second times the
# cost, is left to slicing.
_MOST_EXCESS, _PRICE_OF_FITTING = 64, 4


class Effort(NamedTuple):
    share: float  # of the best run found so far
    per_tensor: float  # spent even so, unless the run is far shorter still
    per_pair: float  # of tensors, spent whatever the run
    most: float
    patience: int  # rounds without a gain

    def deserved(self, count: int, run: float) -> float:
        usual = min(self.per_tensor * count, _EXPECTED_RUNS * run)
        return min(
            max(self.share * run, usual, _FREE_WORK * count, self.per_pair * count**2), self.most
        )


USUAL = Effort(0.5, 2e5, 0.0, 5e9, 4)
THOROUGH = Effort(10.0, 2e5, 1e5, 1e10, 7)


class Found(NamedTuple):
    cost: float
    largest: float
    pairs: Pairs


def _found(trial: Trial) -> Found:
    return Found(trial.cost, trial.largest, trial.pairs)


def check_exact_count(count: int) -> None:
    if count > MOST_EXACT_TENSORS:
        raise OptionError(
            f"optimize='optimal' tries every tree, which it can for {MOST_EXACT_TENSORS} factors; "
            f"a product of {count} is too large for that, so use 'auto-hq'"
        )


def fewest_multiplies(sketch: Sketch) -> Pairs:
    return _best_of_all(sketch._replace(prices=MULTIPLIES)).pairs


def _best_of_all(sketch: Sketch) -> Found:
    """For up to `MOST_EXACT_TENSORS` tensors. A good tree comes first, whose cost prunes."""
    trial, count = sketch.greedy(), len(sketch.terms)
    if count > 10:
        trial.anneal(2 * _FEWEST_HOT_SWEEPS, _HOT, _COLD)
    trial.reorder(max(count, 2), 0.0)
    return _found(trial)


def good_trees(sketch: Sketch, effort: Effort, threads: int, ceiling: float) -> list[Found]:
    """The best few, the cheapest first. Products stay under `ceiling` if that costs little."""
    found = _simplified_first(sketch, effort, threads)
    if not ceiling < found[0].largest <= _MOST_EXCESS * ceiling:
        return [tree for tree in found if tree.largest <= max(ceiling, found[0].largest)]
    shorter = effort._replace(most=effort.most / 4)
    smaller = _simplified_first(sketch._replace(ceiling=ceiling), shorter, threads)
    most = _PRICE_OF_FITTING * found[0].cost
    return [tree for tree in smaller if tree.largest <= ceiling and tree.cost <= most] or found


def _simplified_first(sketch: Sketch, effort: Effort, threads: int) -> list[Found]:
    if _exact_work(len(sketch.terms)) <= effort.deserved(len(sketch.terms), 0.0):
        return [_best_of_all(sketch)]
    core = core_of(sketch)
    # Whatever its size, a network with few cycles has few shapes to try.
    knots = len(core_of(core.sketch._replace(densities=[None] * len(core.roots))).roots)
    most = effort.most * min(max(_BRIEF, (knots / _MANY_KNOTS) ** 2), 1)
    found = in_rounds(core.sketch, effort._replace(most=most), threads)
    if not core.absorbed:
        return found
    # Absorbing is not always best, which matters where it is much of the work.
    matters = core.cost > (_NOTICED_GAIN - 1) * found[0].cost
    brief = effort._replace(most=effort.most * _BRIEF * matters)
    return in_rounds(sketch, brief, threads, [core.whole(tree.pairs) for tree in found])


def _exact_work(count: int) -> float:
    return 3.0**count if count <= MOST_EXACT_TENSORS else math.inf


def _work(count: int, sweeps: int) -> float:
    return count * (_START_WORK + sweeps * _MOVE_WORK)


class _Recipe(NamedTuple):
    seed: int
    start: Pairs | None
    sweeps: int


def in_rounds(
    sketch: Sketch, effort: Effort, threads: int, starts: Sequence[Pairs] = ()
) -> list[Found]:
    graph, count = sketch.graph(), len(sketch.terms)
    if _exact_work(count) <= effort.deserved(count, 0.0):
        return [_best_of_all(sketch)]
    first: Sequence[Pairs | None] = starts or [None] * _FEWEST_TRIALS
    recipes = [_Recipe(seed, start, _FIRST_SWEEPS) for seed, start in enumerate(first)]
    best: list[Found] = []
    spent, idle, seeds = 0.0, 0, 0
    while recipes and (idle < effort.patience or spent < _NEGLIGIBLE * best[0].cost):
        before = best[0].cost if best else math.inf
        trials = _run_round(graph, recipes, threads)
        spent, seeds = spent + sum(trial.work for trial in trials), seeds + len(trials)
        best = sorted({tree.cost: tree for tree in [*map(_found, trials), *best]}.values())[:_KEPT]
        idle = 0 if best[0].cost * _NOTICED_GAIN < before else idle + 1
        left = effort.deserved(count, best[0].cost) - spent
        if _exact_work(count) <= left:
            return [_best_of_all(sketch)]
        recipes = _next_round(
            count,
            min(left, max(1.5 * spent, _work(count, 4 * _FIRST_SWEEPS) * _FEWEST_TRIALS)),
            best,
            seeds,
        )
    return best


def _next_round(count: int, work: float, best: Sequence[Found], seed: int) -> list[_Recipe]:
    """Longer trials, and then more of them. One in four goes on from one of the best trees."""
    sweeps = (work / _FEWEST_TRIALS / count - _START_WORK) / _MOVE_WORK
    if sweeps < _FIRST_SWEEPS:
        return []
    groups = min(math.ceil(sweeps / _SWEEPS_PER_TENSOR / count), _MOST_TRIALS // _FEWEST_TRIALS)
    return [
        _Recipe(
            seed + number,
            None
            if (number + 1) % _FEWEST_TRIALS
            else best[number // _FEWEST_TRIALS % len(best)].pairs,
            min(int(sweeps / groups), _SWEEPS_PER_TENSOR * count),
        )
        for number in range(groups * _FEWEST_TRIALS)
    ]


def _run_round(graph: Hypergraph, recipes: Sequence[_Recipe], threads: int) -> list[Trial]:
    cancelled = bytearray(1)
    trials = [Trial(graph, recipe.seed, cancelled) for recipe in recipes]
    work = len(recipes) * _work(graph.tensor_count, recipes[0].sweeps)
    calls = Calls(lambda _, number: _follow_recipe(trials[number], recipes[number]))
    share(calls, len(recipes), threads if work > _WORTH_THREADS else 1, cancelled)
    return trials


def _follow_recipe(trial: Trial, recipe: _Recipe) -> None:
    if recipe.start is None:
        _grow(trial, recipe.seed)
    else:
        trial.follow(recipe.start)
    if recipe.sweeps < _FEWEST_HOT_SWEEPS:
        trial.anneal(recipe.sweeps, _WARM, _COLD)
    else:
        trial.anneal(recipe.sweeps * 9 // 10, _HOT if recipe.start is None else _REHEATED, _WARM)
        trial.anneal(recipe.sweeps // 10, _COOL, _COLD)
    trial.reorder(_REORDERED_PARTS, _REORDERED_SHARE)


def _grow(trial: Trial, seed: int) -> None:
    """The ways take turns, and each is first tried in its plain form."""
    rng, plain, way = random.Random(seed), seed < _WAYS, seed % _WAYS
    if way == 0:  # suits dense networks
        trial.grow_greedily(1.0 if plain else rng.uniform(1.0, 3.0), 0.0 if plain else _noise(rng))
    elif way == 1:  # graphical models
        trial.eliminate(1.0 if plain else rng.choice((1.0, 1.0, 0.1)), 0.0 if plain else 0.2)
    elif way == 2:  # selective queries
        trial.grow_greedily(0.0 if plain else rng.random(), 0.0 if plain else _noise(rng))
    elif way == 3:  # lattices
        trial.sweep(-1e-6 if plain else rng.choice((-1e-6, -1e-6, 0.01)))
    else:
        trial.bisect(rng.uniform(0.05, 0.7))


def _noise(rng: random.Random) -> float:
    return math.pow(10, rng.uniform(-2.0, 0.0))
