"""The command line: `fiberfuse plan`, `fiberfuse contract` and `fiberfuse info`."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn

from fiberfuse import SparseTensor, TensorSpec, __version__, contract, load, plan, save
from fiberfuse.errors import FiberfuseError, OptionError, ShapeError
from fiberfuse.expression import parse
from fiberfuse.expression.messages import printable
from fiberfuse.formats.files.suffixes import format_of
from fiberfuse.reporting import wording

_SPEC = re.compile(r"(\d+(?:x\d+)*)(?::(\d+\.?\d*(?:e\+?\d+)?))?", re.ASCII | re.IGNORECASE)

_USAGE_ERROR, _INTERRUPTED, _BROKEN_PIPE = 2, 130, 141


class _UsageError(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _UsageError(f"{message} (see {self.prog} --help)")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Every error is one line on stderr."""
    try:
        options = _parse_arguments(list(sys.argv[1:] if arguments is None else arguments))
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)
    except _UsageError as error:
        return _fail(str(error), _USAGE_ERROR)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (FiberfuseError, ValueError, MemoryError, ImportError, RuntimeError) as error:
        return _fail(str(error) or "out of memory")
    return 0


def _fail(message: str, status: int = 1) -> int:
    # A syntax error names its column in the first line, and draws it in the others.
    first_line = wording.one_line(message.partition("\n")[0], 1000)
    print(f"fiberfuse: error: {first_line}", file=sys.stderr)
    return status


def _parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="fiberfuse", description="Contract sparse tensors, or see what it costs.")
    parser.add_argument("--version", action="version", version=f"fiberfuse {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], None]) -> _Parser:
        child = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        child.set_defaults(run=run)
        child.add_argument(
            "--base", type=int, choices=(0, 1), default=1, help="what text files count from (1)"
        )
        return child

    planning, contracting = command("plan", _plan), command("contract", _contract)
    specs = ", SHAPE:NNZ such as 16x16:25, or SHAPE for a dense tensor"
    for child, kinds in ((planning, specs), (contracting, "")):
        child.add_argument("expression", help="such as 'X(i,k) = A(i,j) B(j,k)' or 'ij,jk->ik'")
        child.add_argument("operands", nargs="+", metavar="[NAME=]OPERAND", help=f"a file{kinds}")
        child.add_argument("--memory-limit", metavar="SIZE", help="such as 2GB or 512MiB")
        child.add_argument(
            "--threads", type=int, metavar="N", help="by default OMP_NUM_THREADS or all"
        )
        child.add_argument("--optimize", metavar="NAME", help="a path search of opt_einsum's")
    planning.add_argument("--json", action="store_true", help="print the report as JSON")
    planning.add_argument("--plot", metavar="FILE", help="draw the network and the tree")
    contracting.add_argument("-o", "--output", metavar="FILE", help="not needed for a scalar")
    command("info", _info).add_argument("files", nargs="+", metavar="FILE")
    if arguments and arguments[0] in commands.choices:
        # Options may stand between operands, which a parser with commands does not allow.
        return commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


def _plan(options: argparse.Namespace) -> None:
    """print the plan and its cost, and contract nothing"""
    operands = _operands(options, specs=True)
    _checked_shape(options, operands)
    report = plan(options.expression, *operands, **_settings(options)).report
    if options.plot is not None:
        report.plot(options.plot)
    print(json.dumps(report.to_dict(), indent=2) if options.json else report)


def _contract(options: argparse.Namespace) -> None:
    """contract tensors from files"""
    operands = _operands(options, specs=False)
    shape = _checked_shape(options, operands)
    # A result that cannot be saved should be refused before the work, not after it.
    if options.output is not None:
        _check_output(options.output)
    elif shape:
        raise _UsageError("the result is not a scalar, so it needs a file: -o FILE")
    progress = sys.stderr.isatty()
    result = contract(options.expression, *operands, progress=progress, **_settings(options))
    if options.output is None:
        print(result)
    else:
        save(options.output, result)


def _checked_shape(options: argparse.Namespace, operands: Sequence[Any]) -> tuple[int, ...]:
    """The shape of the result, if those of the operands fit together."""
    expression = parse(options.expression)
    binding = expression.bind(tuple(operands), {})[1]
    try:
        return expression.resolve(binding, [x.shape for x in operands]).statements[-1].shape
    except ShapeError as error:
        if "extent" not in str(error) or not any(".tns" in x.lower() for x in options.operands):
            raise
        hint = "a .tns file ends at its largest indices unless it starts like '# shape: 16 16'"
        raise ShapeError(f"{error}; {hint}") from None


def _check_output(path: str) -> None:
    format_of(path)
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise OptionError(f"{path}: there is no folder {folder}")


def _info(options: argparse.Namespace) -> None:
    """describe tensor files"""
    for path in options.files:
        tensor = _load(path, options.base)
        layout = tensor.layout if isinstance(tensor.layout, str) else ", ".join(tensor.layout)
        rows = {
            "shape": wording.shape(tensor.shape),
            "dtype": tensor.dtype,
            "nonzeros": tensor.nnz,
            "density": f"{tensor.nnz / max(tensor.size, 1):.3g}",
            "layout": f"{layout}, mode order {tensor.mode_order}",
            "memory": wording.size(tensor.nbytes),
            "norm": f"{tensor.norm():.12g}",
        }
        print(
            printable(path),
            *(f"  {name:8}  {value}" for name, value in rows.items()),
            sep="\n",
        )


def _settings(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("memory_limit", "threads", "optimize")}


def _operands(options: argparse.Namespace, specs: bool) -> list[Any]:
    """In the expression's order, so that no operand's name can be taken for an option."""
    expression = parse(options.expression)
    positional, named = [], {}
    for argument in options.operands:
        name, equals, source = argument.partition("=")
        if not equals or not (name in expression.names or name.isidentifier()):
            positional.append(argument)
        elif name in named:
            raise _UsageError(f"{name} is given twice")
        else:
            named[name] = source
    if strangers := [name for name in named if name not in expression.names]:
        takes = ", ".join(expression.names) or "its operands by position, without names"
        raise OptionError(f"the expression has no tensor {strangers[0]}; it takes {takes}")

    @cache  # a file that is named twice is read once
    def operand(source: str) -> Any:
        if (match := _SPEC.fullmatch(source)) is None:
            if not os.path.splitext(source)[1][1:].isalpha():
                kinds = "SHAPE:NNZ, as in 16x16:25, or " if specs else ""
                raise OptionError(f"the operand {source!r} must be {kinds}a tensor file")
            return _load(source, options.base)
        if not specs:
            raise OptionError(f"{source} has no values; contract takes files")
        shape, nnz = match.groups()
        count = None if nnz is None else int(nnz) if nnz.isdigit() else float(nnz)
        return TensorSpec(tuple(map(int, shape.lower().split("x"))), count)

    return [operand(source) for source in expression.bind(tuple(positional), named)[0]]


def _load(path: str, base: int) -> SparseTensor:
    return load(path, base=base if format_of(path).text else 1)
