"""The compiled kernel. Everything else is in pyproject.toml."""

import os
from glob import glob

from setuptools import Extension, setup

kernel = Extension(
    "lightcoco._kernel._native",
    sources=sorted(glob("lightcoco/_kernel/c/*.c")),
    depends=sorted(glob("lightcoco/_kernel/c/*.h")),
    # With exceptions, a thread that Python ends at exit would drop its OWNED references without the GIL.
    extra_compile_args=[
        "-O3",
        "-std=c11",
        "-ffp-contract=off",
        "-fno-exceptions",
        "-fvisibility=hidden",
        "-Wall",
        "-Wextra",
    ],
    optional=not os.environ.get("CIBUILDWHEEL"),  # without a compiler, plain Python stands in
)
setup(ext_modules=[kernel])
