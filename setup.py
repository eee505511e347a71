from pathlib import Path

from setuptools import find_packages, setup

# A library whose private or experimental names we use is capped at its newest tested release.
EXPORT = ["tf2onnx>=1.17,<2"]
JAX = ["jax>=0.10,<0.13"]
TENSORFLOW_VERSIONS = ">=2.22,<2.23"

setup(
    name="migan-keras",
    version="0.1.0",
    description="GANs and ALI for Keras 3, trained by minimising mutual information",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[*find_packages(include=["migan_keras*", "migan_cli*"]), "migan_keras.zoo"],
    package_dir={"migan_keras.zoo": "zoo"},
    package_data={
        "migan_keras": ["py.typed"],
        "migan_keras.data.sources": ["fashion_mnist_10k.*"],
        "migan_keras.reports": ["report.html"],
        "migan_keras.zoo": ["*/*"],
    },
    entry_points={"console_scripts": ["migan = migan_cli.main:main"]},
    install_requires=[
        "absl-py>=2",
        "filelock>=3.12",
        "huggingface-hub>=2,<3",
        "imagecodecs>=2025.3",
        "importlib-resources",  # tensorflow-datasets needs it and does not say so
        "jinja2>=3.1",
        "keras>=3.16,<3.17",
        "matplotlib>=3.8",
        "numpy>=2,<2.6",  # TensorFlow 2.22 fails to import with NumPy 2.6
        "pandas>=2.2",
        "pillow>=11.3",
        "platformdirs>=4",
        "pydantic>=2.7,<3",
        "requests>=2.32",
        "rich>=13",
        "safetensors>=0.4",
        "scikit-learn>=1.7",
        "scipy>=1.13",
        "tensorboard>=2.22,<2.23",  # 2.20 imports pkg_resources, which setuptools removed
        f"tensorflow{TENSORFLOW_VERSIONS}",
        "tensorflow-datasets>=4.9.10,<4.9.11",
        "tomli-w>=1",
    ],
    extras_require={
        "jax": JAX,
        "cuda": [f"tensorflow[and-cuda]{TENSORFLOW_VERSIONS}"],
        "onnx": EXPORT,
        "benchmarks": ["ctgan", "torch>=2.13", "prdc", "timm", "torch-fidelity", "transformers"],
        "dev": [
            *JAX,
            *EXPORT,
            "ai-edge-litert",
            "build",
            "hypothesis",
            "import-linter>=2.18",
            "mypy",
            "onnxruntime",
            "prdc",
            "pytest",
            "ruff",
            "setuptools>=70.1",
            "types-requests",
        ],
    },
)
