"""The native kernels. They are optional: where they cannot be built, PyTorch's operations serve."""

from glob import glob

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "posenc.kernels._native",
            sources=sorted(glob("src/posenc/kernels/c/*.c")),
            depends=sorted(glob("src/posenc/kernels/c/*.h")),
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            extra_compile_args=["-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno"],
            libraries=["m"],
            py_limited_api=True,
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
