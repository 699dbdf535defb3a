"""Regenerates the tiny DFlash drafters' expected logits with llama.cpp, in F32. It needs a C++ compiler.

A file has a row for each mask of a block at each of ANCHORS. For DFlash, row r keeps only the tokens
r % STRIDE, r % STRIDE + STRIDE, and so on. For DFlash2 it has the scores of the row's candidates, given that
the best was drafted in the row before.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from make_golden_heads import GOLDEN
from make_golden_logits import STRIDE
from safetensors.torch import load_file, save_file
from tiny_in_transformers import ROOT, WRITER

SCRIPTS = ROOT / "scripts"
# Within a window, across its edge, across the end of a page, and where a ring has wrapped.
ANCHORS = [3, 21, 60, 79]
# llama.cpp has no DFlash for GLM.
PAIRS = {"mimo": "dflash-mimo", "qwen-hybrid": "dflash-qwen", "qwen-moe": "dflash2", "flash-next": "dflash2"}


def compile_driver(name: str, source: Path, build: Path, program: Path, *options: str) -> None:
    includes = [f"-I{source / folder}" for folder in ("include", "ggml/include", "src", "tools/mtmd")]
    libraries = [f"-L{build / 'bin'}", f"-Wl,-rpath,{build.resolve() / 'bin'}", "-lllama", "-lggml-base"]
    command = ["c++", "-std=c++17", str(SCRIPTS / name), *includes, *libraries, *options]
    subprocess.run([*command, "-o", str(program)], check=True)


def convert(source: Path, model: Path, drafter: Path, files: list[Path]) -> None:
    jobs = [[model, "--outfile", files[0]], [drafter, "--outfile", files[1], "--target-model-dir", model]]
    arguments = [str(word) for job in jobs for word in ["--", *job, "--outtype", "f32"]]
    subprocess.run([sys.executable, "-B", SCRIPTS / "convert_tiny_model.py", source, *arguments], check=True)


def best_path(blocks: torch.Tensor, count: int) -> dict[str, torch.Tensor]:
    rows = []
    for block in blocks:
        before = 0
        for row in block:
            rows.append(row[count:].view(count, count)[before])
            before = int(rows[-1].argmax())
    return {"candidates": blocks[..., :count].flatten(0, 1).contiguous(), "dflash": torch.stack(rows)}


def golden(program: Path, files: list[Path], drafter: Path, tokens: torch.Tensor) -> dict[str, torch.Tensor]:
    config = json.loads((drafter / "config.json").read_text())
    command = [str(word) for word in [program, *files, config["block_size"], *ANCHORS]]
    ran = subprocess.run(
        command, input=" ".join(map(str, tokens.int().tolist())).encode(), capture_output=True
    )
    if ran.returncode != 0:
        sys.exit(ran.stderr.decode())
    blocks = torch.frombuffer(bytearray(ran.stdout), dtype=torch.float32)
    blocks = blocks.view(len(ANCHORS), config["block_size"] - 1, -1)
    inputs = {"tokens": tokens, "anchors": torch.tensor(ANCHORS).float()}
    if count := config["dflash_config"].get("selector_top_k"):
        return inputs | best_path(blocks, count)
    rows = [row[index % STRIDE :: STRIDE] for index, row in enumerate(blocks.flatten(0, 1))]
    return inputs | {"dflash": torch.stack(rows)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="llama.cpp's source folder")
    parser.add_argument("build", type=Path, help="a build of it, with bin/libllama.so")
    parser.add_argument("--writer", type=Path, help="the write_tiny_models example, if it is built already")
    parser.add_argument("--out", type=Path, default=GOLDEN)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        models, drafters, program = (Path(scratch) / name for name in ("models", "drafters", "driver"))
        subprocess.run([*([args.writer] if args.writer else WRITER), models, drafters], cwd=ROOT, check=True)
        compile_driver("dflash_in_llama.cpp", args.source, args.build, program)
        args.out.mkdir(parents=True, exist_ok=True)
        files = [Path(scratch) / name for name in ("model.gguf", "drafter.gguf")]
        for model, drafter in PAIRS.items():
            convert(args.source, models / model, drafters / drafter, files)
            # These tokens leave a gap at every top-k cut of the model.
            tokens = load_file(GOLDEN / f"{model}.heads.safetensors")["tokens"]
            results = golden(program, files, drafters / drafter, tokens)
            save_file(results, args.out / f"{model}.{drafter}.safetensors")


if __name__ == "__main__":
    main()
