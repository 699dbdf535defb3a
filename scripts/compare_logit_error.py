"""Compares ettin's rounding with llama.cpp's, on GGUF files, and prints a Markdown table.

Both engines run the same seeded tokens with their default settings, prefilled and then one by one. A
position's error is the norm of its logits' difference from `ettin logits --exact`, over the norm of those.
The table has the median over positions. The exit status is 1 if a ratio is above the limit.
"""

import argparse
import ctypes
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

Logits = NDArray[np.float32]
Pointer = ctypes.c_void_p
# Every vocabulary in use has this many ordinary tokens.
TOKEN_RANGE = range(100, 30_000)
DEFAULT_CONTEXT = 512


class Defaults(ctypes.Structure):
    """Room for a structure of parameters. It is only handed back, so its layout does not matter."""

    _fields_ = (("words", ctypes.c_uint64 * 128),)


class Batch(ctypes.Structure):
    _fields_ = (
        ("n_tokens", ctypes.c_int32),
        *((name, Pointer) for name in ("token", "embd", "pos", "n_seq_id", "seq_id", "logits")),
    )


class LlamaCpp:
    def __init__(self, library: Path, threads: int) -> None:
        self.library, self.threads = ctypes.CDLL(str(library)), threads
        self.silence = ctypes.CFUNCTYPE(None, ctypes.c_int, Pointer, Pointer)(lambda *_: None)
        self.call("log_set", None, self.silence, None)
        self.call("backend_init", None)

    def call(self, name: str, result_type: Any, *arguments: Any) -> Any:
        function = getattr(self.library, f"llama_{name}")
        function.restype = result_type
        return function(*arguments)

    def handle(self, name: str, *arguments: Any) -> Pointer:
        address = self.call(name, Pointer, *arguments)
        if not address:
            sys.exit(f"llama_{name} failed; check that this llama.cpp runs the model")
        return Pointer(address)

    def step(self, context: Pointer, tokens: list[int], vocab_size: int) -> Logits:
        ids, wanted = np.array(tokens, np.int32), np.ones(len(tokens), np.int8)
        batch = Batch(n_tokens=len(tokens), token=ids.ctypes.data, logits=wanted.ctypes.data)
        if self.call("decode", ctypes.c_int32, context, batch) != 0:
            sys.exit("llama_decode failed")
        rows = self.call("get_logits", ctypes.POINTER(ctypes.c_float), context)
        return np.ctypeslib.as_array(rows, (len(tokens), vocab_size)).copy()

    def logits(self, path: Path, runs: list[list[list[int]]], vocab_size: int) -> list[Logits]:
        """Runs each list of batches in a context of its own."""
        model = self.handle("model_load_from_file", bytes(path), self.call("model_default_params", Defaults))
        results = []
        for batches in runs:
            context = self.handle("init_from_model", model, self.call("context_default_params", Defaults))
            self.call("set_n_threads", None, context, self.threads, self.threads)
            results.append(np.concatenate([self.step(context, batch, vocab_size) for batch in batches]))
            self.call("free", None, context)
        self.call("model_free", None, model)
        return results


def ettin(args: argparse.Namespace, model: Path, tokens: list[int], *options: str) -> Logits:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "logits.safetensors"
        command = [args.ettin, "logits", "-m", model, "--device", "cpu", "-t", str(args.threads), *options]
        command += ["--tokens", ",".join(map(str, tokens)), "--out", out]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(f"ettin failed:\n{result.stderr}")
        return np.asarray(load_file(out)["logits"])


def median_error(logits: Logits, exact: Logits) -> float:
    return float(np.median(np.linalg.norm(logits - exact, axis=1) / np.linalg.norm(exact, axis=1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", metavar="GGUF")
    parser.add_argument("--ettin", type=Path, required=True, help="the ettin program")
    parser.add_argument("--libllama", type=Path, required=True, help="llama.cpp's shared library")
    parser.add_argument("--tokens", type=int, default=96, help=f"how many, up to {DEFAULT_CONTEXT}")
    parser.add_argument("--limit", type=float, default=1.2, help="the largest ratio that passes")
    parser.add_argument("-t", "--threads", type=int, default=2)
    args = parser.parse_args()
    if not 0 < args.tokens <= DEFAULT_CONTEXT:
        parser.error(f"--tokens must be from 1 to {DEFAULT_CONTEXT}")

    tokens = random.Random(0).choices(TOKEN_RANGE, k=args.tokens)
    llama = LlamaCpp(args.libllama, args.threads)
    ratios = []
    print("| Model | Phase | ettin | llama.cpp | Ratio |\n|---|---|--:|--:|--:|")
    for model in args.models:
        exact = ettin(args, model, tokens, "--exact")
        ours = [ettin(args, model, tokens), ettin(args, model, tokens, "--prefill", "0")]
        theirs = llama.logits(model, [[tokens], [[token] for token in tokens]], exact.shape[1])
        for phase, *both in zip(("prefill", "decode"), ours, theirs, strict=True):
            our_error, their_error = (median_error(logits, exact) for logits in both)
            ratios.append(our_error / their_error)
            cells = f"{our_error:.4f} | {their_error:.4f} | {ratios[-1]:.2f}"
            print(f"| {model.stem} | {phase} | {cells} |", flush=True)
    sys.exit(0 if all(ratio <= args.limit for ratio in ratios) else 1)


if __name__ == "__main__":
    main()
