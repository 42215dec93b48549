"""What a frozen call is made from, its first run, and its form in a pickle."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.call import Call, Search
from fiberfuse.executable import Executable, prepare
from fiberfuse.expression import Program, parse
from fiberfuse.expression.derived import DerivedExpression
from fiberfuse.formats.value_order import ValueOrder
from fiberfuse.job import Job
from fiberfuse.operands import Operand
from fiberfuse.options import Options
from fiberfuse.planning.search.strategy import is_automatic
from fiberfuse.slicing.decision import plan_slices
from fiberfuse.slots import Outlet, Slot
from fiberfuse.specs import TensorSpec


class Blueprint(NamedTuple):
    """There is a slot for each operand. Without `outlets`, each output is a result as it comes.

    Each of the `groups` names a run of operands whose values may be passed as one tuple.
    """

    call: Call
    slots: Sequence[Slot]
    outlets: Sequence[Outlet] | None = None
    groups: Mapping[str, range] = {}

    def job(self) -> Job:
        return self.call.job([TensorSpec(x.shape, None, x.dtype) for x in self.slots], frozen=True)

    def zeros(self, job: Job) -> list[Operand]:
        return [x.holding(np.zeros(x.length, job.working)) for x in self.slots]

    def recorded(self) -> Executable:
        """After a first run on zeros. It cannot run in slices, but is refused where those are."""
        job = self.job()
        zeros = self.zeros(job)
        executable = prepare(job, zeros)
        if executable.tiles is not None:
            from fiberfuse.tiling.frozen import tiled_recording

            executable.recording = tiled_recording(executable.tiles, zeros)
        elif executable.recording is None:
            planned = executable.take_plan(zeros)
            if slicing := plan_slices(planned):
                slicing.unrefused()
            executable.record(planned, zeros, dry=True)
        return executable


def derived_call(program: Program, text: str, options: Options, outlets: Sequence[Outlet]) -> Call:
    onto = tuple([pattern for outlet in outlets for pattern in outlet.onto])
    return Call(DerivedExpression(program, text), "names", options._replace(onto=onto))


def state_of(blueprint: Blueprint, executable: Executable) -> dict[str, Any]:
    """A derivative is stored as its program, so that later releases may derive in other ways."""
    call, slots, outlets, groups = blueprint
    # The trees say all that a given path or optimizer did, but for that it must be kept to.
    optimize = call.options.optimize if is_automatic(call.options.optimize) else ()
    options = call.options._replace(dtype=executable.job.dtype, optimize=optimize)
    state: dict[str, Any] = {
        "expression": call.expression.text,
        "edition": call.expression.edition,
        "binding": call.binding,
        "options": (options._replace(onto=None) if outlets else options)._asdict(),
        "trees": executable.job.written(executable.trees)[1],
        **_stored_slots(slots),
    }
    if isinstance(call.expression, DerivedExpression):
        state["program"], state["groups"] = call.expression.program, dict(groups)
        state["results"] = _stored_slots([outlet.slot for outlet in outlets or ()])
        state["cuts"] = [outlet.cuts for outlet in outlets or ()]
    return state


def blueprint_of(state: Mapping[str, Any]) -> Blueprint:
    options, search = Options(**state["options"]), Search(state["trees"])
    slots = _loaded_slots(state, np.dtype(options.dtype))
    if "program" not in state:
        expression = parse(state["expression"], state.get("edition", 1))
        return Blueprint(Call(expression, state["binding"], options, search=search), slots)
    outlets = [*map(Outlet, _loaded_slots(state["results"], slots[0].dtype), state["cuts"])]
    call = derived_call(state["program"], state["expression"], options, outlets)
    return Blueprint(call._replace(search=search), slots, outlets, state["groups"])


def _stored_slots(slots: Sequence[Slot]) -> dict[str, Any]:
    return {
        "operands": [(slot.shape, slot.pattern) for slot in slots],
        "dtypes": [slot.dtype for slot in slots],
        "orders": [slot.order and tuple(slot.order) for slot in slots],
        "powers": [slot.power for slot in slots],
    }


def _loaded_slots(state: Mapping[str, Any], dtype: np.dtype[Any]) -> list[Slot]:
    """Version 1 has only the shapes and patterns."""
    count = len(state["operands"])
    dtypes, orders = state.get("dtypes", [dtype] * count), state.get("orders", [None] * count)
    parts = zip(state["operands"], dtypes, orders, state.get("powers", [0] * count), strict=True)
    return [
        Slot(shape, own, pattern, order and ValueOrder(*order)).weighted(power)
        for (shape, pattern), own, order, power in parts
    ]
