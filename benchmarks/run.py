"""Time fiberfuse beside its peers, and print Markdown tables.

    python benchmarks/run.py [WORKLOAD ...] [--data FOLDER] [--plot FILE]
    python benchmarks/run.py --only contract,serial,frozen,dense,scipy,c    # no slow peers
    python benchmarks/run.py --script NAME [ARGUMENT ...]                   # another benchmark
    python benchmarks/run.py --all [--data FOLDER]                          # this and all others

Each contender runs in a process of its own, and gets its operands in its own format. Results are
compared by norm and by a sum weighted by position; a difference makes the exit status 1.
"""

import argparse
import importlib.util
import json
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import datasets
import isolation
import nests
import summary
from contenders import CONTENDERS, OURS, Task, is_installed
from operands import checksum, same_checksum
from timing import command_line
from workloads import WORKLOADS, title

SCRIPTS_ON_DATA = "first_calls", "derivatives", "estimates", "scale", "seconds"
PEER_OF_SCRIPT = {"coupled_cluster": "pyscf", "dmrg": "tenpy", "large_networks": "cotengra"}
PEER_OF_SCRIPT |= {"seconds": "pyscf", "specs": "pyscf"}  # which their equations' example imports
SCRIPTS = (
    *[name for name in PEER_OF_SCRIPT if name not in SCRIPTS_ON_DATA],
    "batch",
    *SCRIPTS_ON_DATA,
    "trees",
    "interrupts",
)


def run_script(name: str, *arguments: object) -> int:
    script = Path(__file__).with_name(f"{name}.py")
    return subprocess.run([sys.executable, script, *map(str, arguments)]).returncode


def faults(name: str, row: summary.Row, answer: float | None) -> list[str]:
    """Peers may fail or run out of time, but we may not, and nobody may disagree."""
    sums = {who: cell["checksum"] for who, cell in row.items() if "checksum" in cell}
    if answer is not None:
        sums["the known answer"] = checksum(answer)
    found = [
        f"{name}: {who}: {cell.get('error', cell['note'])}"
        for who, cell in row.items()
        if who in OURS and "note" in cell
    ]
    if not all(same_checksum(a, b) for a in sums.values() for b in sums.values()):
        found.append(f"{name}: the results differ: {sums}")
    return found


def compare(args: argparse.Namespace, scratch: Path) -> list[str]:
    names = [name for name in args.only if is_installed(name)]
    library, task = scratch / "nests.so", scratch / "task.pickle"
    if "c" in names:
        nests.compile_into(library)
    caption = f"{args.threads} threads, {datasets.describe(args.data)}"
    print(f"{caption}. SciPy and the C nests use one thread.")
    if missing := [CONTENDERS[name].title for name in args.only if name not in names]:
        print(f"Not available here: {', '.join(missing)}.")
    titles = {workload: title(workload, args.data) for workload in args.workloads}
    limits = args.threads, args.timeout, int(args.memory * 2**30)
    rows, found = {}, []
    summary.print_times_header(names)
    for workload in args.workloads:
        problem = WORKLOADS[workload](args.data)
        task.write_bytes(pickle.dumps(Task(workload, problem, library)))
        able = [name for name in names if workload in CONTENDERS[name].workloads]
        rows[workload] = row = {name: isolation.measure(name, task, *limits) for name in able}
        summary.print_times(titles[workload], row, names)
        found += faults(workload, row, problem.answer)
    summary.print_summary(rows, titles, names)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    if args.plot:
        summary.plot(rows, titles, caption, args.plot)
    return found


def main() -> None:
    parser = command_line(__doc__, data=True)
    add = parser.add_argument
    add("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    add("--only", type=lambda text: text.split(","), default=list(CONTENDERS), help="contenders")
    add("--threads", type=int, default=2)
    add("--timeout", type=float, default=45, help="seconds for each contender on each workload")
    add("--memory", type=float, default=12, help="GiB of address space for each contender")
    add("--json", type=Path, metavar="FILE", help="write every measurement")
    add("--plot", type=Path, metavar="FILE", help="draw the speed-ups; needs matplotlib")
    add("--script", nargs=argparse.REMAINDER, help=", ".join(SCRIPTS))
    add("--all", action="store_true", help="run the other scripts afterwards")
    args = parser.parse_args()
    for given, known in [
        (args.workloads, WORKLOADS),
        (args.only, CONTENDERS),
        ([] if args.script is None else args.script[:1] or [""], (*SCRIPTS, "calibrate")),
    ]:
        if unknown := [name for name in given if name not in known]:
            parser.error(f"{unknown[0]!r} is not one of {', '.join(known)}")
    if args.script:
        sys.exit(run_script(*args.script))
    with tempfile.TemporaryDirectory() as scratch:
        found = compare(args, Path(scratch))
    for name in SCRIPTS if args.all else ():
        print(f"\n## {name}", flush=True)
        if name in PEER_OF_SCRIPT and not importlib.util.find_spec(PEER_OF_SCRIPT[name]):
            print(f"Not available here: {PEER_OF_SCRIPT[name]}.")
        elif run_script(
            name, *(["--data", args.data] if args.data and name in SCRIPTS_ON_DATA else [])
        ):
            found.append(f"{name}.py failed")
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
