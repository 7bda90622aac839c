#!/usr/bin/env python3
"""Times attnjit beside its peers on the first GPU. Needs the Python package, PyTorch and matplotlib."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

SUITES = (
    "forward",
    "backward",
    "f16",
    "captured",
    "models",
    "shapes",
    "variants",
    "functions",
    "flex",
    "jax",
    "serving",
    "sweep",
    "chosen",
    "decode",
    "prefill",
    "training",
    "activation",
    "startup",
    "accuracy",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the folder that attnjit was built in")
    parser.add_argument("--out", type=Path, default=Path("build/benchmark"), help="where to write the results")
    parser.add_argument("--sustained", action="store_true", help="forward, backward, captured: also run for a second")
    parser.add_argument("--tensors", type=Path, help="a model's q, k and v, for the captured and accuracy suites")
    arguments = parser.parse_args()

    import accuracy
    import activation
    import batches
    import chosen_keys
    import dense_calls
    import flex
    import functions
    import serving
    import startup
    import throughput
    import torch
    import training
    import under_jax
    import variants
    from report import Settings, Table, draw

    if not torch.cuda.is_available():
        raise SystemExit("the benchmarks need an NVIDIA GPU, and PyTorch built for CUDA")
    suites: dict[str, Callable[[Settings], Iterable[Table]]] = {
        "forward": throughput.forward,
        "backward": throughput.backward,
        "f16": throughput.f16,
        "captured": throughput.captured,
        "models": dense_calls.models,
        "shapes": dense_calls.shapes,
        "variants": variants.variants,
        "functions": functions.functions,
        "flex": flex.flex,
        "jax": under_jax.under_jax,
        "serving": batches.serving,
        "sweep": batches.sweep,
        "chosen": chosen_keys.chosen,
        "decode": serving.decode,
        "prefill": serving.prefill,
        "training": training.training,
        "activation": activation.activation,
        "startup": startup.startup,
        "accuracy": accuracy.accuracy,
    }
    settings = Settings(arguments.build, arguments.sustained, arguments.tensors)
    hardware = torch.cuda.get_device_name()
    arguments.out.mkdir(parents=True, exist_ok=True)
    text = f"# {hardware}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}\n"
    # Graphs can't be captured on the default stream.
    with torch.cuda.stream(torch.cuda.Stream()):
        for suite in arguments.suites:
            tables = []
            for table in suites[suite](settings):
                tables.append(table)
                text += "\n" + table.markdown()
                (arguments.out / "results.md").write_text(text)
            draw(tables, arguments.out / f"{suite}.png", hardware)
    print(text)


if __name__ == "__main__":
    main()
