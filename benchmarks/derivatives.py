"""A frozen call's value, and its value with the gradients for all operands, beside dense torch.

torch runs its einsum along opt_einsum's path and then its backward pass, on the small workloads.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from operands import Problem
from timing import best_time, command_line, print_header, print_row, timed
from workloads import SMALL, WORKLOADS, load_example, title

import fiberfuse as ff

NAMES = [*SMALL, "integrals", "dense_transform", "mttkrp", "ccsd"]


def frozen_workload(problem: Problem) -> tuple[ff.Frozen, list[Any]]:
    """In named notation, so that a tensor in several places is one operand with one gradient."""
    tensors, (inputs, output) = problem.tensors(), problem.subscripts.split("->")
    distinct = {id(tensor): tensor for tensor in tensors}
    names = {key: f"T{number}" for number, key in enumerate(distinct)}
    factors = [
        f"{names[id(tensor)]}({','.join(indices)})"
        for tensor, indices in zip(tensors, inputs.split(","), strict=True)
    ]
    operands = list(distinct.values())
    return ff.freeze(f"X({','.join(output)}) = {' '.join(factors)}", *operands), operands


def frozen_residual() -> tuple[ff.Frozen, list[Any]]:
    """Spin-orbital CCSD for water. The gradients include those for the integrals."""
    ccsd = load_example("ccsd")
    reference = ccsd.reference_in(ccsd.WATER)
    rng = np.random.default_rng(0)
    t1, t2 = (t.with_data(rng.normal(size=t.nnz) / 100) for t in ccsd.zero_amplitudes(reference))
    operands = [t2, t1, reference.f, reference.g]
    options = {"spaces": reference.spaces, "outputs": ("r1", "r2"), "onto": (t1, t2)}
    return ff.freeze(ccsd.EQUATIONS, *operands, **options), operands


def by_torch(problem: Problem, cotangent: np.ndarray) -> Callable[[], Any]:
    import torch

    tensors = problem.converted(lambda x: torch.tensor(x.todense(), requires_grad=True))
    leaves, weights = list({id(x): x for x in tensors}.values()), torch.tensor(cotangent)
    return lambda: torch.autograd.grad(torch.einsum(problem.subscripts, *tensors), leaves, weights)


def row(name: str, folder: Path | None) -> list[Any]:
    problem = None if name == "ccsd" else WORKLOADS[name](folder)
    frozen, operands = frozen_workload(problem) if problem else frozen_residual()
    values = [x.data if isinstance(x, ff.SparseTensor) else x.ravel() for x in operands]
    seconds, gradients = timed(lambda: frozen.vjp(tuple(range(len(values)))))
    results = frozen(*values)
    arguments = [*(results if isinstance(results, tuple) else [results]), *values]
    calls = lambda: frozen(*values), lambda: (frozen(*values), gradients(*arguments))
    # In turns, so that both meet the same state of the machine.
    alone, both = np.min([[best_time(call, 0.5) for call in calls] for _ in range(3)], axis=0)
    cells = [title(name, folder), 1e3 * seconds, 1e6 * alone, 1e6 * both, both / alone]
    if problem is None or name not in SMALL:
        return [*cells, "", ""]
    theirs = by_torch(problem, frozen.pattern.with_data(results).todense())
    for ours, dense, operand in zip(gradients(*arguments), theirs(), operands, strict=True):
        np.testing.assert_allclose(ours, dense.numpy()[tuple(operand.coords)], atol=1e-9)
    seconds = best_time(theirs)
    return [*cells, 1e6 * seconds, seconds / both]


def main() -> None:
    parser = command_line(__doc__, data=True)
    parser.add_argument("workloads", nargs="*", default=NAMES)
    arguments = parser.parse_args()
    times = "Deriving, ms", "Value, µs", "With all gradients, µs"
    print_header("Workload", *times, "Ratio", "Dense torch, µs", "Speed-up")
    for name in arguments.workloads:
        print_row(*row(name, arguments.data))


if __name__ == "__main__":
    main()
