"""Hundreds of small nonlinear problems, each on a pattern of its own, as one L-BFGS run.

A batch needs one pattern for all its problems. Stacking along a block index p does not: the stack
is one sparse tensor, and one frozen call gives every problem's residual.

Each problem is a Riccati equation, as in the random phase approximation, which is to hold at the
entries that its amplitudes T store.
"""

import sys
import time

import numpy as np
from scipy.optimize import minimize

import fiberfuse as ff

SIZE = 16
STACKED = "R(p,a,b) = K(p,a,b) + A(p,a,c) T(p,c,b) + T(p,a,c) A(p,c,b) + T(p,a,c) K(p,c,d) T(p,d,b)"
SINGLE = STACKED.replace("p,", "")

Problem = dict[str, ff.SparseTensor]


def random_problem(rng: np.random.Generator) -> Problem:
    def scattered(density: float) -> np.ndarray:
        return rng.normal(size=(SIZE, SIZE)) * (rng.random((SIZE, SIZE)) < density)

    K = ff.SparseTensor.from_dense(0.2 * scattered(0.1))
    A = ff.SparseTensor.from_dense(np.diag(rng.uniform(1, 2, SIZE)) + 0.1 * scattered(0.1))
    return {"K": K, "A": A, "T": 0 * (K + ff.SparseTensor.from_dense(scattered(0.05)))}


def solved(expression: str, problem: Problem) -> ff.SparseTensor:
    """The amplitudes that make the sum of the residual's squares least."""
    T = problem["T"]
    residual = ff.freeze(expression, problem, onto=T).bind(K=problem["K"], A=problem["A"])
    gradient = residual.vjp("T")

    def loss(amplitudes: np.ndarray) -> tuple[float, np.ndarray]:
        r = residual(amplitudes)
        return r @ r, gradient(2 * r, amplitudes)

    best = minimize(loss, T.data, jac=True, method="L-BFGS-B", options={"ftol": 0, "gtol": 1e-9})
    return T.with_data(best.x)


def main() -> None:
    count, rng = int(sys.argv[1]) if sys.argv[1:] else 400, np.random.default_rng(0)
    problems = [random_problem(rng) for _ in range(count)]

    start = time.perf_counter()
    stack = solved(STACKED, {name: ff.stack([x[name] for x in problems]) for name in "KAT"})
    print(f"{count} problems in one stack: {time.perf_counter() - start:.2f} s")

    start = time.perf_counter()
    each = [solved(SINGLE, problem) for problem in problems[::20]]
    print(f"{len(each)} of them one after another: {time.perf_counter() - start:.2f} s")

    np.testing.assert_allclose(stack[::20].todense(), ff.stack(each).todense(), atol=1e-7)
    for problem, T in zip(problems, stack.todense(), strict=True):
        K, A = problem["K"].todense(), problem["A"].todense()
        residual = K + A @ T + T @ A + T @ K @ T
        np.testing.assert_allclose(residual[tuple(problem["T"].coords)], 0, atol=1e-7)
    print("Both agree, and NumPy finds that the equations hold")


if __name__ == "__main__":
    main()
