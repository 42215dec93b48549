"""The command line: `fiberfuse plan`, `fiberfuse contract` and `fiberfuse info`."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from fiberfuse import SparseTensor, TensorSpec, __version__, contract, load, plan, save
from fiberfuse.errors import ExpressionError, FiberfuseError, OptionError, ShapeError
from fiberfuse.expression import Expression, Statement, parse
from fiberfuse.expression.messages import listed, printable
from fiberfuse.formats.files.suffixes import format_of
from fiberfuse.reporting import wording
from fiberfuse.spec_files import SpecFile, read_spec_file

_SPEC = re.compile(r"(\d+(?:x\d+)*)(?::(\d+\.?\d*(?:e\+?\d+)?))?", re.ASCII | re.IGNORECASE)
_SPACE = re.compile(r"([^=]+)=(-?\d+)?:(-?\d+)?(?::(-?\d+))?", re.ASCII)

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
        child.add_argument("expression", help="'X(i,k) = A(i,j) B(j,k)', 'ij,jk->ik' or @FILE")
        child.add_argument("operands", nargs="*", metavar="[NAME=]OPERAND", help=f"a file{kinds}")
        child.add_argument(
            "--space",
            action="append",
            default=[],
            type=_space,
            metavar="INDICES=START:STOP",
            help="such as ijk=0:80; once for each space",
        )
        child.add_argument(
            "--outputs", type=_names, metavar="NAMES", help="such as r1,r2; by default the last"
        )
        child.add_argument("--memory-limit", metavar="SIZE", help="such as 2GB or 512MiB")
        child.add_argument(
            "--threads", type=int, metavar="N", help="by default OMP_NUM_THREADS or all"
        )
        child.add_argument("--optimize", metavar="NAME", help="a path search of opt_einsum's")
    planning.add_argument("--specs", metavar="FILE", help="TOML: orbitals by irrep, and tensors")
    planning.add_argument("--json", action="store_true", help="print the report as JSON")
    planning.add_argument("--plot", metavar="FILE", help="draw the plan")
    contracting.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="once for each result; a scalar without one is printed",
    )
    command("info", _info).add_argument("files", nargs="+", metavar="FILE")
    if arguments and arguments[0] in commands.choices:
        # Options may stand between operands, which a parser with commands does not allow.
        return commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


def _space(argument: str) -> tuple[str, slice]:
    if (match := _SPACE.fullmatch(argument.strip())) is None:
        raise argparse.ArgumentTypeError(f"{argument!r} is not like ijk=0:80 or abc=80:")
    return match[1].strip(), slice(*[bound and int(bound) for bound in match.groups()[1:]])


def _names(argument: str) -> list[str]:
    return argument.replace(",", " ").split()


def _plan(options: argparse.Namespace) -> None:
    """print the plan and its cost, and contract nothing"""
    expression = _expression(options.expression)
    specs, stated = SpecFile({}, {}) if options.specs is None else read_spec_file(options.specs)
    operands = _operands(options, expression, specs)
    spaces = _spaces([*stated.items(), *options.space])
    onto = [specs.get(result.name) for result in _results(options, expression, operands, spaces)]
    settings = _settings(options, spaces=spaces, onto=onto if any(onto) else None)
    report = plan(expression.text, *operands, **settings).report
    if options.plot is not None:
        report.plot(options.plot)
    print(json.dumps(report.to_dict(), indent=2) if options.json else report)


def _contract(options: argparse.Namespace) -> None:
    """contract tensors from files"""
    expression, spaces = _expression(options.expression), _spaces(options.space)
    operands = _operands(options, expression, None)
    statements = _results(options, expression, operands, spaces)
    # A result that cannot be saved should be refused before the work, not after it.
    files = _output_files(options.output, statements)
    settings = _settings(options, spaces=spaces, progress=sys.stderr.isatty())
    results = contract(expression.text, *operands, **settings)
    for statement, result in zip(
        statements, results if options.outputs else [results], strict=True
    ):
        if statement.name in files:
            save(files[statement.name], result)
        else:
            print(f"{statement.name} = {result}" if statements[1:] else result)


def _results(
    options: argparse.Namespace,
    expression: Expression,
    operands: Sequence[Any],
    spaces: Mapping[Any, slice] | None,
) -> list[Statement]:
    """The statements whose results are wanted, if the operands' shapes fit together."""
    binding, shapes = expression.bind(tuple(operands), {})[1], [x.shape for x in operands]
    try:
        program = expression.resolve(binding, shapes, spaces, options.outputs)
    except ShapeError as error:
        if "extent" not in str(error) or not any(".tns" in x.lower() for x in options.operands):
            raise
        hint = "a .tns file ends at its largest indices unless it starts like '# shape: 16 16'"
        raise ShapeError(f"{error}; {hint}") from None
    return [program.statements[source - len(operands)] for source in program.outputs]


def _output_files(arguments: Sequence[str], results: Sequence[Statement]) -> dict[str, str]:
    """Files without a name go to the results in order, passing over scalars if they are few."""
    shapes, unnamed = {result.name: result.shape for result in results}, []
    files: dict[str, str] = {}
    for argument in arguments:
        name, equals, path = argument.partition("=")
        if not (equals and (name in shapes or (name.isidentifier() and results[1:]))):
            unnamed.append(argument)
        elif name not in shapes:
            raise _UsageError(f"there is no result {name}, only {listed(shapes)}")
        elif files.setdefault(name, path) != path:
            raise _UsageError(f"{name} is given two files")
    left = [name for name in shapes if name not in files]
    if len(unnamed) > len(left):
        raise _UsageError(f"-o names more files than there are results: {listed(shapes)}")
    takers = left if len(unnamed) == len(left) else [name for name in left if shapes[name]]
    if len(unnamed) < len(takers):
        name = takers[len(unnamed)]
        raise _UsageError(f"{name} is not a scalar, so it needs a file: -o FILE")
    if len(unnamed) > len(takers):
        raise _UsageError("say which result each file is for: -o NAME=FILE")
    files.update(zip(takers, unnamed, strict=True))
    if len(set(map(os.path.realpath, files.values()))) < len(files):
        raise _UsageError("two results would go to one file")
    for path in files.values():
        _check_output(path)
    return files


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
            **({"symmetry": tensor.symmetry} if tensor.symmetry else {}),
            "memory": wording.size(tensor.nbytes),
            "norm": f"{tensor.norm():.12g}",
        }
        print(
            printable(path),
            *(f"  {name:8}  {value}" for name, value in rows.items()),
            sep="\n",
        )


def _settings(options: argparse.Namespace, **more: Any) -> dict[str, Any]:
    names = "memory_limit", "threads", "optimize", "outputs"
    return {name: getattr(options, name) for name in names} | more


def _spaces(given: Sequence[tuple[Any, slice]]) -> dict[Any, slice] | None:
    spaces: dict[Any, slice] = {}
    for indices, cut in given:
        if spaces.setdefault(indices, cut) != cut:
            raise _UsageError(f"--space {indices} is given twice")
    return spaces or None


def _expression(argument: str) -> Expression:
    if not argument.startswith("@"):
        return parse(argument)
    try:
        if not (text := Path(argument[1:]).read_text("utf-8-sig")).strip():
            raise ExpressionError("the file is empty")
        return parse(text)
    except (ExpressionError, UnicodeError) as error:
        raise ExpressionError(f"{argument[1:]}: {error}") from None


def _operands(
    options: argparse.Namespace, expression: Expression, specs: Mapping[str, TensorSpec] | None
) -> list[Any]:
    """In the expression's order, so that no operand's name can be taken for an option.

    `specs` stand in for those that are not given. With None, only files are operands.
    """
    if not (options.operands or specs):
        raise _UsageError("the expression's operands are required")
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

    stated = {n: specs[n] for n in expression.names[len(positional) :] if specs and n in specs}

    @cache  # a file that is named twice is read once
    def operand(source: Any) -> Any:
        if isinstance(source, TensorSpec):
            return source
        if (match := _SPEC.fullmatch(source)) is None:
            if not os.path.splitext(source)[1][1:].isalpha():
                kinds = "SHAPE:NNZ, as in 16x16:25, or " if specs is not None else ""
                raise OptionError(f"the operand {source!r} must be {kinds}a tensor file")
            return _load(source, options.base)
        if specs is None:
            raise OptionError(f"{source} has no values; contract takes files")
        shape, nnz = match.groups()
        count = None if nnz is None else int(nnz) if nnz.isdigit() else float(nnz)
        return TensorSpec(tuple(map(int, shape.lower().split("x"))), count)

    return [operand(source) for source in expression.bind(tuple(positional), stated | named)[0]]


def _load(path: str, base: int) -> SparseTensor:
    return load(path, base=base if format_of(path).text else 1)
