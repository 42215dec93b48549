"""The steps of a schedule in the order in which they run, named and with their figures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fiberfuse.estimation.ledger import tensor_bytes
from fiberfuse.estimation.selection import Selection
from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.estimation.trees import Tree
from fiberfuse.methods.nest.memory import workspace_bytes
from fiberfuse.methods.nest.multiway import Filter, MultiwayProduct, restricted, stored_order
from fiberfuse.methods.nest.stage import NestStage
from fiberfuse.methods.stages import EmptyStage, Stage
from fiberfuse.planning.graph import Conjugate, Given, Quotient, Sum, sources_of
from fiberfuse.reporting.counts import Counts
from fiberfuse.reporting.figures import FactorFigures, Reordering, StepFigures, count
from fiberfuse.reporting.labels import Label, short_name, temporary_prefix
from fiberfuse.reporting.nests import loop_lines
from fiberfuse.scheduling.schedule import Schedule, Step


class StepList:
    """A nest is shown as all the products in it. `labels` has the tensors that are stored.

    `rows` has, for each of the schedule's steps that is shown, its place there and its rows.
    """

    def __init__(self, schedule: Schedule, counts: Counts) -> None:
        self.graph, self.job, self.counts = schedule.planned.graph, schedule.planned.job, counts
        program = self.job.program
        self.prefix = temporary_prefix(program)
        self.statements = [statement for statement in program.statements for _ in statement.terms]
        self.steps: list[StepFigures] = []
        self.reorderings: list[Reordering] = []
        self.labels: dict[int, Label] = {}
        self.rows: dict[int, list[StepFigures]] = {}
        self.inner = self.graph.inner_products()
        self.guests: dict[Tree, dict[Tree, int]] = {}
        for place, step in enumerate(schedule.steps):
            work, shown = step.work, len(self.steps)
            if isinstance(work, Given):
                label = Label(
                    short_name(self.graph.names[step.node]), tuple(range(len(step.indices)))
                )
            elif isinstance(work, Selection):
                label = self.labels[work.source]
                label = label._replace(modes=tuple(work.modes[mode] for mode in label.modes))
                if work.side:
                    side = "hubs" if work.side.inside else "rest"
                    label = label._replace(name=f"{side} {label.name}")
            elif isinstance(work, Conjugate):
                label = self.labels[work.source]
                label = label._replace(name=f"conj {label.name}")
            elif isinstance(work, Sum):
                label = self.add_sum(step.node, work)
            elif isinstance(work, Quotient):
                label = self.add_quotient(step.node, work)
            else:
                label = self.add_stage(step, work)
            self.labels[step.target] = label
            if len(self.steps) > shown:
                self.rows[place] = self.steps[shown:]

    def enter(self, shares: Sequence[float], held: Sequence[float]) -> None:
        """Both are by the schedule's steps. The rows of a nest share its time by their work."""
        start, shown = 0, sum(shares[place] for place in self.rows) or 1.0
        for place, rows in self.rows.items():
            stop = len(held) if rows[-1] is self.steps[-1] else place + 1
            work = sum(row["multiplies"] + 1 for row in rows)
            for row in rows:
                row["share"] = shares[place] / shown * (row["multiplies"] + 1) / work
                row["held_bytes"] = count(max(held[start:stop]))
            start = stop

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
        label, nnz = self.labels[node], count(self.counts.known[node].nnz)
        return FactorFigures(
            name=label.name, indices=label.indices(indices), nnz=nnz, step=label.step
        )

    def stored_bytes(self, known: Statistics) -> float:
        return tensor_bytes(known.held, known.shape, self.job.itemsize, not known.is_indexed)

    def add_sum(self, number: int, node: Sum) -> Label:
        known, label = self.counts.known[number], self.label_of_next(number, node.indices)
        added = sum(self.counts.known[use.node].nnz for _, use in node.addends)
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
                multiplies=count(added / (known.symmetry.order if known.symmetry else 1)),
                bytes=count(self.stored_bytes(known)),
                unfolded_multiplies=count(added),
                dense_multiplies=count(len(node.addends) * volume(known.shape)),
                share=0.0,
                held_bytes=0,
            )
        )
        return label

    def add_quotient(self, number: int, node: Quotient) -> Label:
        """Its factors are the numerator, and then the tensors of the divisor."""
        label = self.add_sum(number, Sum(tuple([(1, use) for use in node.uses]), node.indices))
        step = self.steps[-1]
        del step["coefficients"]
        step["method"], step["term"] = "divide", self.graph.terms[number] + 1
        step["multiplies"] = step["unfolded_multiplies"] = step["nnz"]
        step["dense_multiplies"] = count(volume(self.counts.known[number].shape))
        return label

    def add_stage(self, step: Step, stage: Stage) -> Label:
        assert step.region is not None
        counts, extents = self.counts, step.region.network.extents
        tensors = {
            tree: self.factor(*use) for tree, use in zip(stage.reads, step.reads, strict=True)
        }
        nested = stage.assignment.assignments() if isinstance(stage, NestStage) else ()
        assignments = {assignment.tree: assignment for assignment in nested}
        rows = counts.rows(step)
        last, nodes = len(self.steps) + len(rows), self.nodes_within(step)
        for tree, method, multiplies in rows:
            nnz, nbytes, made = counts.nnz[tree], 0.0, tree.indices
            if tree is stage.tree:
                nbytes, made = self.stored_bytes(counts.known[step.target]), step.indices
            elif tree in assignments:
                made = assignments[tree].target.indices
                nbytes = workspace_bytes(assignments[tree], nnz, extents, self.job.itemsize)
            is_root = tree is stage.tree and step.target == step.node
            node = step.node if is_root else nodes.get(tree)
            label = self.label_of_next(node, made)
            indices = label.indices(made)
            factors = [
                tensors[x]
                for x in (stage.reads if isinstance(stage, EmptyStage) else tree.children)
            ]
            tensors[tree] = FactorFigures(
                name=label.name, indices=indices, nnz=count(nnz), step=label.step
            )
            self.steps.append(
                StepFigures(
                    number=len(self.steps) + 1,
                    name=label.name,
                    indices=indices,
                    factors=factors,
                    method=method,
                    stage=last,
                    term=self.graph.terms[step.node if node is None else node] + 1,
                    nnz=count(nnz),
                    nnz_bound=count(counts.bound[tree]),
                    multiplies=count(multiplies),
                    bytes=count(nbytes),
                    unfolded_multiplies=count(multiplies * tree.saving),
                    dense_multiplies=count(volume(map(extents.get, tree.step_indices))),
                    share=0.0,
                    held_bytes=0,
                )
            )
        if isinstance(stage, NestStage):
            self.steps[-1]["loops"] = loop_lines(stage.assignment, tensors, extents)
            self.add_reorderings(stage, extents, tensors)
        return label

    def nodes_within(self, step: Step) -> dict[Tree, int]:
        """The parts of a region that are products of other terms, known by their factors."""
        assert step.region is not None
        graph, top = self.graph, step.region.tree
        if top not in self.guests:
            # A sum over the factors, since sets of them would be slow for a long chain.
            marks: dict[int | Tree, int] = {}
            products = [step.node]
            for node in products:
                products += [x for x in sources_of(graph.nodes[node]) if x in self.inner]
            for node in reversed(products):
                marks[node] = sum(
                    marks.get(x, 0) or _mark(x) for x in sources_of(graph.nodes[node])
                )
            others = {marks[n]: n for n in products if graph.terms[n] != graph.terms[step.node]}
            for tree in top.walk():
                own = _mark(tree.leaf.node) if tree.leaf else 0
                marks[tree] = own + sum(marks[child] for child in tree.children)
            self.guests[top] = {x: others[marks[x]] for x in top.walk() if marks[x] in others}
        return self.guests[top]

    def add_reorderings(
        self, stage: NestStage, extents: Mapping[str, int], tensors: dict[Tree, FactorFigures]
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

        for assignment in stage.assignment.assignments():
            factors, loops = [read.tree for read in assignment.reads], assignment.loops
            product = MultiwayProduct(assignment.tree, factors, extents, self.job, Filter())
            for factor in factors:
                stored = stored_order(factor)
                if stored is not None and product.reordering_cost(factor, loops):
                    add(factor, stored, restricted(loops, factor))
        made = stage.assignment.target.indices
        if stage.order is not None and stage.order != made:
            add(stage.tree, made, stage.order)


def _mark(node: int) -> int:
    """Numbers of which different small sets have different sums, as a rule."""
    return pow(3, node + 64, 2**61 - 1)


def _coefficient(number: complex) -> str:
    return f"{number.real:.4g}" if not number.imag else f"({number:.4g})"
