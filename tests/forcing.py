"""Sending calls down one of the engine's routes, whatever the cost model prefers."""

import math
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest import mock

import fiberfuse as ff
from fiberfuse import executable, preparation, size_classes
from fiberfuse.call import Call
from fiberfuse.estimation import costs
from fiberfuse.expression import parse
from fiberfuse.job import Job
from fiberfuse.kernels.nest.spec import LeafKind
from fiberfuse.methods import hidden_blocks, joins, lists, table
from fiberfuse.methods.nest import leaf_kinds, stage, targets
from fiberfuse.options import checked_options

# Overrides of the cost model that send one problem through each part of the engine.
ROUTES = {
    "chosen": {},
    "no lists": {"list_limit": -1},
    "blocks": {"always_blas": True},
    "unfused": {"pairwise": False, "fusion": "never"},
    "nests": {"pairwise": False},
    "fused": {"pairwise": False, "fusion": "always"},
    "general leaves": {"pairwise": False, "fusion": "always", "general_leaves": True},
    "tiles": {"pairwise": False, "fusion": "always", "always_blas": True, "workspace": "flagged"},
    "octets": {
        "pairwise": False,
        "fusion": "always",
        "always_octets": True,
        "workspace": "flagged",
    },
    **{
        workspace: {"pairwise": False, "fusion": "always", "workspace": workspace}
        for workspace in ("flagged", "listed", "hashed", "ordered")
    },
}


def _patches(
    list_limit=None,
    pairwise=True,
    fusion="cheapest",
    workspace=None,
    general_leaves=False,
    always_blas=False,
    always_octets=False,
    blas=True,
    replayed=True,
):
    """What to set, on what."""
    job_of, workspace_costs, tile_cost = Call.job, targets.workspace_costs, targets._tile_cost
    if list_limit is not None:
        yield joins, "_SHORT_JOIN", dict.fromkeys(joins._SHORT_JOIN, list_limit)
        yield lists, "_LONGEST_LIST", lists._LONGEST_LIST if list_limit > 0 else -1
    if not pairwise:
        yield table, "METHODS", table.METHODS[-1:]
        yield lists.ListStage, "is_obvious", staticmethod(lambda tree, job: False)
        yield stage, "filled_pair", lambda *_: None
    if fusion == "never":
        yield Call, "job", lambda *given, **named: replace(job_of(*given, **named), fusion=False)
    if fusion == "always":
        yield table._Chooser, "excess", lambda self, tree: 1e11
    if workspace:

        def preferring(*given):
            options = workspace_costs(*given)
            return {workspace: 0.0} if workspace in options else options

        yield targets, "workspace_costs", preferring
        yield costs, "SPREAD_PROBE", costs.PROBE  # or dot products would do without a workspace
    if general_leaves:
        yield leaf_kinds, "RULES", leaf_kinds.RULES[-1:]
        yield leaf_kinds, "can_probe", lambda *_: False
    if always_blas:
        yield hidden_blocks, "_is_intense", lambda multiplies, entries, job: job.blas
        yield costs, "block_product", lambda *_: -1e12
        yield targets, "_tile_cost", lambda *x: -1.0 if tile_cost(*x) < math.inf else math.inf
    if always_octets:
        yield leaf_kinds, "octet_cost", lambda *_: -0.5
    elif not pairwise:  # or it would often stand in for the leaf or workspace that is wanted
        yield leaf_kinds, "RULES", [x for x in leaf_kinds.RULES if x.kind != LeafKind.OCTET_DOT]
    if not blas:
        yield Job, "blas", False
    if not replayed:
        yield Job, "replayed", False


@contextmanager
def overriding(tiny=False, **overrides):
    with ExitStack() as stack:
        for patch in _patches(**overrides):
            stack.enter_context(mock.patch.object(*patch))
        if not tiny:
            stack.enter_context(mock.patch.object(preparation, "tiny_recording", lambda *_: None))
            stack.enter_context(mock.patch.object(size_classes, "in_order", lambda *_: None))
        yield


@contextmanager
def forced(route):
    """For the public calls."""
    ff.clear_cache()
    try:
        with overriding(tiny=route == "chosen", **ROUTES[route]):
            yield
    finally:
        ff.clear_cache()


def job_of(expression, operands, **options):
    parsed = parse(expression)
    operands, binding = parsed.bind(tuple(operands), {})
    return Call(parsed, binding, checked_options(**options)).job(operands)


def forced_runner(expression, operands, options=None, memory_limit=None, **overrides):
    """An executable that has run once, in one piece, and its first result."""
    limit = {} if memory_limit is None else {"memory_limit": memory_limit}
    with overriding(**overrides):
        runner = executable.prepare(job_of(expression, operands, **options or limit), operands)
        return runner, runner.record(runner.take_plan(operands), operands)[0]
