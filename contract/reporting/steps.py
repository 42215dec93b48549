"""The steps of a forecast in the order in which they run, named and with their figures."""

from __future__ import annotations

from collections.abc import Sequence

from fiberfuse.estimation.selection import Selection
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression import Program
from fiberfuse.methods.nest.multiway import Filter, MultiwayProduct, restricted, stored_order
from fiberfuse.planning.graph import Conjugate, Given, Graph, Product, Sum
from fiberfuse.planning.policy import Policy
from fiberfuse.planning.stages import Stage
from fiberfuse.reporting.figures import FactorFigures, Reordering, StepFigures, count
from fiberfuse.reporting.forecast import Forecast, RegionForecast, target_of
from fiberfuse.reporting.labels import Label, short_name, temporary_prefix
from fiberfuse.reporting.memory import step_bytes, stored_bytes
from fiberfuse.reporting.nests import loop_lines

# What tells a step from the others of its region, even after the rest was planned again.
StepKey = tuple[int, frozenset[str], frozenset[str]]


def step_key(root: int, tree: Tree) -> StepKey:
    return root, frozenset(tree.indices), frozenset(tree.step_indices)


class StepList:
    """`labels` has the stored nodes of the graph, and `keyed` the steps that are products."""

    def __init__(self, program: Program, graph: Graph, forecast: Forecast, policy: Policy) -> None:
        self.graph = graph
        self.stored = forecast.stored
        self.policy = policy
        self.prefix = temporary_prefix(program)
        self.statements = [statement for statement in program.statements for _ in statement.terms]
        self.steps: list[StepFigures] = []
        self.reorderings: list[Reordering] = []
        self.labels: dict[int, Label] = {}
        self.keyed: dict[StepKey, list[StepFigures]] = {}
        for number, known in forecast.stored.items():
            node = graph.nodes[number]
            if isinstance(node, Given):
                label = Label(short_name(graph.names[number]), tuple(range(len(known.shape))))
            elif isinstance(node, Selection):
                label = self.labels[node.source]
                label = label._replace(modes=tuple(node.modes[mode] for mode in label.modes))
            elif isinstance(node, Conjugate):
                label = self.labels[node.source]
                label = label._replace(name=f"conj {label.name}")
            elif isinstance(node, Sum):
                label = self.add_sum(number, node)
            else:
                label = self.add_region(number, node, forecast.regions[number])
            self.labels[number] = label

    def label_of_next(self, number: int | None, indices: tuple[str, ...]) -> Label:
        """For the next step, which makes the graph's node `number` if it makes one at all."""
        step = len(self.steps) + 1
        name, order = f"{self.prefix}{step}", indices
        if number is not None and self.graph.names[number]:
            statement = self.statements[self.graph.terms[number]]
            if statement.name == self.graph.names[number] and {*statement.indices} == {*indices}:
                name, order = short_name(statement.name), statement.indices
        return Label(name, tuple(map(indices.index, order)), step)

    def factor(self, node: int, indices: Sequence[str]) -> FactorFigures:
        label, nnz = self.labels[node], count(self.stored[node].nnz)
        return FactorFigures(
            name=label.name, indices=label.indices(indices), nnz=nnz, step=label.step
        )

    def add_sum(self, number: int, node: Sum) -> Label:
        known, label = self.stored[number], self.label_of_next(number, node.indices)
        self.steps.append(
            StepFigures(
                number=len(self.steps) + 1,
                name=label.name,
                indices=label.indices(node.indices),
                factors=[self.factor(*use) for _, use in node.addends],
                coefficients=[_coefficient(coefficient) for coefficient, _ in node.addends],
                method="sum",
                stage=len(self.steps) + 1,
                term=None,
                nnz=count(known.nnz),
                nnz_bound=count(known.nnz_bound),
                multiplies=count(sum(self.stored[use.node].nnz for _, use in node.addends)),
                bytes=count(
                    stored_bytes(known.nnz, known.shape, known.dense, self.policy.itemsize)
                ),
            )
        )
        return label

    def add_region(self, root: int, node: Product, region: RegionForecast) -> Label:
        tensors = {
            tree: self.factor(tree.leaf.node, tree.leaf.indices)
            for tree in region.counts
            if tree.leaf is not None
        }
        for stage in region.fused.stages:
            works = list(region.work(stage))
            last = len(self.steps) + len(works)
            for tree, method, multiplies in works:
                counts = region.counts[tree]
                if tree is region.tree:
                    label = self.label_of_next(root, node.indices)
                    indices = label.indices(node.indices)
                else:
                    label = self.label_of_next(None, tree.indices)
                    indices = list((target_of(stage, tree) or tree).indices)
                nnz = count(counts.nnz)
                tensors[tree] = FactorFigures(
                    name=label.name, indices=indices, nnz=nnz, step=label.step
                )
                step = StepFigures(
                    number=len(self.steps) + 1,
                    name=label.name,
                    indices=indices,
                    factors=[tensors[child] for child in tree.children],
                    method=method,
                    stage=last,
                    term=self.graph.terms[root] + 1,
                    nnz=nnz,
                    nnz_bound=count(counts.nnz_bound),
                    multiplies=count(multiplies),
                    bytes=count(step_bytes(region, stage, tree, self.policy.itemsize)),
                )
                self.steps.append(step)
                self.keyed.setdefault(step_key(root, tree), []).append(step)
            if stage.assignment is not None:
                step["loops"] = loop_lines(stage.assignment, tensors, region.network.extents)
                self.add_reorderings(stage, region, tensors)
        return label

    def add_reorderings(
        self, stage: Stage, region: RegionForecast, tensors: dict[Tree, FactorFigures]
    ) -> None:
        def add(tree: Tree, stored: Sequence[str], needed: Sequence[str]) -> None:
            tensor = tensors[tree]
            ranks = [needed.index(index) for index in tensor["indices"]]
            order = sorted(range(len(ranks)), key=ranks.__getitem__)
            reordering = Reordering(
                step=len(self.steps),
                name=tensor["name"],
                stored=list(stored),
                needed=list(needed),
                nnz=tensor["nnz"],
                mode_order=order if tensor["step"] is None else None,
            )
            self.reorderings.append(reordering)

        assert stage.assignment is not None
        extents = region.network.extents
        for assignment in stage.assignment.assignments():
            factors, loops = [read.tree for read in assignment.reads], assignment.loops
            product = MultiwayProduct(assignment.tree, factors, extents, self.policy, Filter())
            for factor in factors:
                stored = stored_order(factor)
                if stored is not None and product.reordering_cost(factor, loops):
                    add(factor, stored, restricted(loops, factor))
        made = stage.assignment.target.indices
        if stage.order is not None and stage.order != made:
            add(stage.tree, made, stage.order)


def _coefficient(number: complex) -> str:
    return f"{number.real:.4g}" if not number.imag else f"({number:.4g})"
