#!/usr/bin/env python3
"""Saves the q, k and v of one layer of a pretrained model, for `attnjit run`. Needs torch and transformers.

python3 examples/capture.py -o gpt2.safetensors
build/bin/attnjit run gpt2.safetensors --causal -o out.safetensors
python3 examples/capture.py --compare gpt2.safetensors out.safetensors
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

TOLERANCE = {torch.float16: 1e-3, torch.bfloat16: 8e-3}


def capture(name: str, layer: int, text: str, tokens: int) -> dict[str, torch.Tensor]:
    """Runs the model with an attention function that keeps its arguments."""
    from transformers import AttentionInterface, AutoModel, AutoTokenizer
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    layers: list[dict[str, torch.Tensor]] = []

    def record(module: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *rest: Any, **options: Any) -> Any:
        layers.append({"q": q, "k": k, "v": v})
        return sdpa_attention_forward(module, q, k, v, *rest, **options)

    AttentionInterface.register("record", record)
    model = AutoModel.from_pretrained(name, attn_implementation="record")
    with torch.no_grad():
        model(**AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", truncation=True, max_length=tokens))
    if not 0 <= layer < len(layers):
        raise SystemExit(f"--layer is {layer}; {name} has layers 0 to {len(layers) - 1}")
    # transformers has [batch, heads, rows, head_dim]; attnjit's default is [batch, rows, heads, head_dim].
    return {key: tensor.transpose(1, 2).contiguous() for key, tensor in layers[layer].items()}


def compare(inputs: dict[str, torch.Tensor], outputs: dict[str, torch.Tensor]) -> bool:
    """Returns whether attnjit's output is close enough to PyTorch's causal attention in float64."""
    q, k, v = (inputs[key].double().transpose(1, 2) for key in "qkv")
    wanted = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2)
    error = float((outputs["o"].double() - wanted).norm() / wanted.norm())
    tolerance = TOLERANCE[inputs["q"].dtype]
    print(f"relative error of o: {error:.2e} (at most {tolerance:.0e})")
    return error <= tolerance


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("-o", "--output", type=Path, help="the file to save q, k and v in")
    action.add_argument("--compare", nargs=2, type=Path, metavar=("INPUT", "OUTPUT"), help="check attnjit's result")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--layer", type=int, default=4)
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "LICENSE", help="the model's input")
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--dtype", choices=("bfloat16", "float16"), default="bfloat16")
    arguments = parser.parse_args()
    if arguments.compare:
        return 0 if compare(*map(load_file, arguments.compare)) else 1
    text = " ".join(arguments.text.read_text().split())
    tensors = capture(arguments.model, arguments.layer, text, arguments.tokens)
    save_file({key: tensor.to(getattr(torch, arguments.dtype)) for key, tensor in tensors.items()}, arguments.output)
    print(f"saved q, k and v of shape {list(tensors['q'].shape)} in {arguments.output}")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
