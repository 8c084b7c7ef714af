"""The extension is optional: where it cannot be compiled, the install goes on without it."""

from glob import glob

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "setu_native._postgres",
            sorted(glob("c/*.c")),
            depends=sorted(glob("c/*.h")),
            extra_compile_args=["-O2", "-fvisibility=hidden"],
            py_limited_api=True,
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
