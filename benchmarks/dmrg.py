"""A DMRG step on the states that TeNPy's own sweeps reach, beside TeNPy. Needs physics-tenpy.

The work is the product of the two-site Hamiltonian with the state, in the middle of the chain.
A sweep meets new blocks at every bond, and asks for about ten products with them.
"""

import logging
import warnings
from typing import Any

import numpy as np
from tenpy.algorithms.dmrg import TwoSiteDMRGEngine
from tenpy.algorithms.mps_common import TwoSiteH
from tenpy.models.hubbard import FermiHubbardChain
from tenpy.models.spins import SpinChain
from tenpy.networks.mps import MPS
from timing import best_time, command_line, print_header, print_row, timed

import fiberfuse as ff

EQUATION = "X(x,p,q,y) = L(x,u,a) T(a,s,t,b) W(u,v,p,s) V(v,w,q,t) R(b,w,y)"
SITES, PRODUCTS = 24, 10
MODELS = {
    "Heisenberg": (SpinChain, {"S": 1.0, "conserve": "Sz"}, ["up", "down"]),
    "Hubbard": (FermiHubbardChain, {"U": 4.0}, ["up", "down"]),
}


def middle_of_a_chain(name: str, bond_size: int) -> tuple[Any, Any]:
    """TeNPy's operator and state. Sweeps with next to no solving are enough to grow the bonds."""
    kind, parameters, start = MODELS[name]
    model = kind({"L": SITES, **parameters})
    state = MPS.from_product_state(model.lat.mps_sites(), start * (SITES // 2))
    options = {
        "mixer": True,
        "trunc_params": {"chi_max": bond_size, "svd_min": 1e-30, "trunc_cut": None},
        "lanczos_params": {"N_min": 2, "N_max": 2},
    }
    engine = TwoSiteDMRGEngine(state, model, options)
    engine.mixer_activate()
    for _ in range(8):
        if state.chi[SITES // 2 - 2] < bond_size:
            engine.sweep()
    engine.mixer_cleanup()
    return TwoSiteH(engine.env, SITES // 2 - 1), state.get_theta(SITES // 2 - 1)


def arrays_of(operator: Any, state: Any) -> list[np.ndarray]:
    legs = [
        (operator.LP, "vR* wR vR"),
        (state, "vL p0 p1 vR"),
        (operator.W0, "wL wR p0 p0*"),
        (operator.W1, "wL wR p1 p1*"),
        (operator.RP, "vL wL vL*"),
    ]
    return [tensor.transpose(names.split()).to_ndarray() for tensor, names in legs]


def compare(name: str, bond_size: int) -> None:
    operator, state = middle_of_a_chain(name, bond_size)
    arrays, theirs = arrays_of(operator, state), best_time(lambda: operator.matvec(state))
    expected = operator.matvec(state).transpose(["vL", "p0", "p1", "vR"]).to_ndarray()
    for layout in ("blocks", "csf"):
        tensors = [ff.SparseTensor.from_dense(array, layout=layout) for array in arrays]
        ff.clear_cache()
        first, result = timed(lambda tensors=tensors: ff.contract(EQUATION, *tensors))
        np.testing.assert_allclose(result.todense(), expected, atol=1e-9)
        rest, _ = timed(
            lambda tensors=tensors: [ff.contract(EQUATION, *tensors) for _ in range(PRODUCTS - 1)]
        )
        later = best_time(lambda tensors=tensors: ff.contract(EQUATION, *tensors))
        ratios = PRODUCTS * theirs / (first + rest), theirs / later
        print_row(name, layout, state.shape[0], 1e3 * theirs, 1e3 * first, 1e3 * later, *ratios)


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[200, 600], metavar="BOND_SIZE")
    sizes = parser.parse_args().sizes
    warnings.simplefilter("ignore")
    logging.disable()
    titles = "TeNPy, ms", "First call", "Repeated", "Ten calls, times TeNPy", "Repeated, times"
    print_header("Model", "Layout", "Bond size", *titles, labels=2)
    for name in MODELS:
        for size in sizes:
            compare(name, size)
