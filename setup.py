"""Compile the kernels. Everything else about the distribution is in pyproject.toml.

FIBERFUSE_CHECKED=1 builds with assertions, AddressSanitizer and UBSan. All instruction sets share
one source, so it builds only the portable loops.
FIBERFUSE_WITHOUT="avx2 avx512" leaves out those builds of the loops.
FIBERFUSE_OPTIMIZE=0 sets the compiler's level, which is otherwise 3, or 1 in a checked build.
"""

import os
import platform
import re
import runpy
from enum import EnumType
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("kernels")
LOOPS = KERNELS / "loops"
X86 = platform.machine().lower() in ("x86_64", "amd64")
CHECKED = os.environ.get("FIBERFUSE_CHECKED") == "1"
OPTIMIZE = os.environ.get("FIBERFUSE_OPTIMIZE") or ("1" if CHECKED else "3")
# Sums may be reordered so that they vectorise; NaN, infinity and subnormals keep their meaning.
ARITHMETIC = ["-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=undefined"]
NO_ASSERTIONS = [("NDEBUG", "1"), ("CYTHON_WITHOUT_ASSERTIONS", "1")]
# The same loops are compiled once for each instruction set, and one is picked at import.
VECTOR_FLAGS = {
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"],
}


def extension(source: Path) -> Extension:
    flags = [f"-O{OPTIMIZE}", *(["-g1", *SANITIZERS] if CHECKED else ["-g0"])]
    flags += VECTOR_FLAGS.get(source.stem, [])
    if source.parent == LOOPS:
        flags += ARITHMETIC
    if source.parent == KERNELS / "search" and X86:
        flags.append("-mpopcnt")  # in every x86-64 processor since 2008
    macros = [
        ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
        ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
        # NumPy's textbook complex product, in place of C99's call into the runtime library.
        ("CYTHON_CCOMPLEX", "0"),
    ]
    return Extension(
        ".".join(["fiberfuse", *source.with_suffix("").parts]),
        [source.as_posix()],
        include_dirs=[numpy.get_include()],
        define_macros=macros if CHECKED else macros + NO_ASSERTIONS,
        undef_macros=["NDEBUG"] if CHECKED else [],
        extra_compile_args=flags,
        extra_link_args=SANITIZERS if CHECKED else [],
    )


def header_of(spec: Path) -> str:
    """The enums and the numbers of a `spec.py` in Cython, so that each is defined only there."""
    lines = [f"# Made by setup.py from {spec.as_posix()}."]
    for name, value in runpy.run_path(str(spec)).items():
        if isinstance(value, EnumType) and len(value):
            count = re.sub(r"\B(?=[A-Z])", "_", name).upper() + "_COUNT"
            lines += [f"cdef enum {name}:", *(f"    {kind.name} = {kind.value}" for kind in value)]
            lines += ["cdef enum:", f"    {count} = {max(value) + 1}"]
        elif name.isupper() and type(value) is int:
            lines += ["cdef enum:", f"    {name} = {value}"]
    return "\n".join(lines) + "\n"


def header_folders() -> list[str]:
    """Where Cython finds `kernels/`, and the specs' headers, as `fiberfuse.kernels`."""
    linked, made = Path("build/headers"), Path("build/specs")
    link = linked / "fiberfuse" / KERNELS
    link.parent.mkdir(parents=True, exist_ok=True)
    if not link.is_symlink():
        link.symlink_to("../../.." / KERNELS, target_is_directory=True)
    for spec in KERNELS.rglob("spec.py"):
        header, text = made / "fiberfuse" / spec.with_suffix(".pxd"), header_of(spec)
        header.parent.mkdir(parents=True, exist_ok=True)
        if not header.exists() or header.read_text() != text:  # a new date means a new build
            header.write_text(text)
    return [str(linked), str(made)]


def extensions(sources: list[Path]) -> list[Extension]:
    return cythonize(
        [extension(source) for source in sources],
        build_dir="build/checked" if CHECKED else "build/cython",
        include_path=header_folders(),
        nthreads=os.cpu_count(),
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
            "binding": False,  # plain built-in functions, which compile sooner
        },
    )


def kernel_sources() -> list[Path]:
    """Those that this processor family can run, the slowest to compile first."""
    unwanted = os.environ.get("FIBERFUSE_WITHOUT", "").split()
    left_out = unwanted if X86 and not CHECKED else VECTOR_FLAGS
    sources = [s for s in KERNELS.rglob("*.pyx") if s.stem not in left_out]
    return sorted(sources, key=lambda source: (source.parent != LOOPS, source))


if __name__ == "__main__":
    # macOS would build for Intel and Arm at once, and the vector flags suit only one of them.
    os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
    setup(
        ext_modules=extensions(kernel_sources()),
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
