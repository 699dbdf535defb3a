"""Measures mean KL divergence from transformers in F32, for ettin and for llama.cpp on the same tokens.

The method is llama-perplexity's: the text is cut into chunks of 512 tokens, and positions 256 to 510 of
each are scored. It prints one JSON object, with an entry for the checkpoint and for each GGUF file.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

CONTEXT = 512
SCORED = slice(CONTEXT // 2, CONTEXT - 1)

# Prose from the Python language reference, which every Python carries.
DEFAULT_TOPICS = ("objects", "naming", "exceptions", "types")


def run(*command: object) -> None:
    result = subprocess.run([str(part) for part in command], capture_output=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stderr.decode(errors='replace')}")


def llama_cpp(args: argparse.Namespace, gguf: Path, scratch: Path) -> tuple[list[list[int]], torch.Tensor]:
    """The chunks' tokens, and llama.cpp's log-probabilities as [chunk, position, token]."""
    saved = scratch / "llama.bin"
    options = ["-c", CONTEXT, "-b", CONTEXT, "--chunks", args.chunks, "--kl-divergence-base", saved]
    # In small batches, a build with BLAS also uses llama.cpp's own kernels rather than expanding to F32.
    options += ["-ub", 16]
    run(args.llama_bin / "llama-perplexity", "-m", gguf, "-f", scratch / "text.txt", *options)
    with saved.open("rb") as file:
        context, vocab, chunks = np.fromfile(file, np.int32, 3, offset=len(b"_logits_")).tolist()
        tokens = np.fromfile(file, np.int32, chunks * context).reshape(chunks, context)
        layout = np.dtype([("scale", "f4"), ("least", "f4"), ("steps", "u2", vocab + vocab % 2)])
        rows = np.fromfile(file, layout).reshape(chunks, -1)
    log_probs = rows["steps"][..., :vocab] * rows["scale"][..., None] + rows["least"][..., None]
    return tokens.tolist(), torch.from_numpy(log_probs)


def ettin(
    args: argparse.Namespace, model: Path, tokens: list[int], prefill: int, scratch: Path
) -> torch.Tensor:
    out = scratch / "logits.safetensors"
    ids = ",".join(map(str, tokens))
    run(args.ettin, "logits", "-m", model, "--tokens", ids, "--prefill", prefill, "--out", out)
    return load_file(out)["logits"][SCORED].log_softmax(-1)


def mean_kl(base: list[torch.Tensor], other: list[torch.Tensor]) -> float:
    by_chunk = [(p.exp() * (p - q)).sum(-1, dtype=torch.float64) for p, q in zip(base, other, strict=True)]
    return float(torch.cat(by_chunk).mean())


def measure(args: argparse.Namespace, scratch: Path) -> dict[str, dict[str, float]]:
    prose = "\n\n".join(" ".join(topics[name].split()) for name in DEFAULT_TOPICS)
    (scratch / "text.txt").write_bytes(args.text.read_bytes() if args.text else prose.encode())
    results: dict[str, dict[str, float]] = {}
    chunks: list[list[int]] = []
    base: list[torch.Tensor] = []
    for gguf in args.gguf:
        tokens, log_probs = llama_cpp(args, gguf, scratch)
        if not chunks:
            reference = AutoModelForCausalLM.from_pretrained(args.checkpoint, dtype=torch.float32)
            chunks = tokens
            base = [reference(torch.tensor([chunk])).logits[0, SCORED].log_softmax(-1) for chunk in chunks]
        if tokens != chunks:
            sys.exit(f"{gguf} tokenizes the text differently from {args.gguf[0]}")
        results[str(gguf)] = {"llama_cpp": mean_kl(base, list(log_probs))}

    for model in [args.checkpoint, *args.gguf]:
        result = results.setdefault(str(model), {})
        result["positions"] = sum(map(len, base))
        for phase, prefill in (("prefill", CONTEXT), ("decode", 0)):
            result[phase] = mean_kl(base, [ettin(args, model, chunk, prefill, scratch) for chunk in chunks])
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a transformers folder of a model that adds no BOS")
    parser.add_argument("gguf", type=Path, nargs="+", help="GGUF files of the same model")
    parser.add_argument("--ettin", type=Path, required=True, help="the ettin program")
    parser.add_argument("--llama-bin", type=Path, required=True, help="the folder of llama-perplexity")
    parser.add_argument("--text", type=Path, help="the text; by default, part of Python's reference")
    parser.add_argument("--chunks", type=int, default=4)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        print(json.dumps(measure(args, Path(scratch)), indent=2))


if __name__ == "__main__":
    main()
