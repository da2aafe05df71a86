from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="downhill",
    version="3.1.0",
    description="Minimize a symbolic Aesara or PyTensor loss through one compiled training function",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    packages=find_packages(include=["downhill", "downhill.*"]),
    package_data={"downhill": ["py.typed"]},
    python_requires=">=3.10",
    install_requires=[
        "click>=8.1",
        "llvmlite>=0.45",
        "numpy>=1.24",
        "platformdirs>=3",
        "qdldl>=0.1.7.post5",
        "scipy>=1.11",
        "threadpoolctl>=3.5",  # Earlier ones miss the OpenBLAS in the wheels of NumPy 2.
        "aesara>=2.9.4,<2.10; python_version < '3.12'",
        "setuptools>=65.7,<74; python_version < '3.12'",  # Aesara does not import with later ones.
        "pytensor>=3.2.2,<3.5; python_version >= '3.12'",  # Earlier ones lack some gradients, or have them wrong.
    ],
    extras_require={
        "plot": ["matplotlib>=3.7"],
        "dask": ["dask[array,distributed]>=2024.8"],
        # The options of XLA that the engine sets are not a stable interface.
        "jax": [f"{each}; python_version >= '3.12'" for each in ("jax>=0.11.2,<0.13", "xxhash>=3")],
        # The classes through which it takes a C function are not a stable interface.
        "nutpie": [f"{each}; python_version >= '3.12'" for each in ("nutpie>=0.16.11,<0.17", "pymc>=6")],
        "examples": ["downhill[plot]", "scikit-learn"],
        "test": [
            "downhill[examples,dask,jax,nutpie]",
            "h5py",
            "keras==2.2.4",  # A program for Theano's names.
            "mpmath",
            "netCDF4",
            "pandas",
            "pytensor-ml; python_version >= '3.12'",
            "pytest",
            "pytest-xdist",
            "xarray",
            "zarr",
        ],
        "dev": ["downhill[test]", "mypy", "myst-parser", "ruff", "sphinx"],
    },
    entry_points={"console_scripts": ["downhill = downhill.cli:main"]},
)
