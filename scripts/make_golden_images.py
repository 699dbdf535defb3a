"""Regenerates what the tiny models make of images, in F32: with transformers, and for MiMo with llama.cpp.

A file has the logits of a prompt with two images, in which -1 stands for each, and the embeddings of a large
image. As in make_golden_logits.py, a row keeps only every STRIDE-th value; one of embeddings keeps a quarter
of that. MiMo needs a C++ compiler, and is left out unless llama.cpp is given.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import gguf
import tiny_in_transformers
import torch
from make_golden_dflash import SCRIPTS, compile_driver
from make_golden_logits import LEAST_GAP, STRIDE, TopKGaps
from PIL import Image
from preprocess_images import processor_for
from safetensors.torch import save_file
from tiny_in_transformers import ROOT

IMAGE = -1
SHOWN = ["wide.png", "tall.png"]
LARGE = "large.png"
IN_TRANSFORMERS = ["glm", "qwen-hybrid", "qwen-moe", "flash-next"]


def draw_prompt(draw: int) -> list[int]:
    text = [(7 * place**2 + 30 * place + 3 + draw) % 256 for place in range(30)]
    return [*text[:6], IMAGE, *text[6:11], IMAGE, *text[11:]]


def golden(prompt: list[int], logits: torch.Tensor, embeddings: torch.Tensor) -> dict[str, torch.Tensor]:
    def kept(rows: torch.Tensor, stride: int) -> torch.Tensor:
        return torch.stack([row[place % stride :: stride] for place, row in enumerate(rows)])

    results = {"logits": kept(logits, STRIDE), "embeddings": kept(embeddings, 4 * STRIDE)}
    return {"prompt": torch.tensor(prompt).float()} | results


def with_transformers(folder: Path) -> dict[str, torch.Tensor]:
    model = tiny_in_transformers.load(folder)
    processor = processor_for(json.loads((folder / "preprocessor_config.json").read_text()))
    shown, large = (
        processor([Image.open(folder / name) for name in names], return_tensors="pt")
        for names in (SHOWN, [LARGE])
    )
    embeddings = model.get_image_features(large["pixel_values"], large["image_grid_thw"]).pooler_output[0]
    placeholder = model.config.image_token_id
    for draw in range(200):
        prompt, lens = draw_prompt(draw), iter((shown["image_grid_thw"].prod(-1) // 4).tolist())
        runs = [[placeholder] * next(lens) if token == IMAGE else [token] for token in prompt]
        ids = torch.tensor([[token for run in runs for token in run]])
        with TopKGaps() as gaps:
            logits = model(
                ids, mm_token_type_ids=(ids == placeholder).int(), use_cache=False, **shown
            ).logits[0]
        if gaps.narrowest > LEAST_GAP:
            return golden(prompt, logits, embeddings)
    raise ValueError(f"{folder.name}: every draw of tokens ties at a top-k cut")


def with_llama_cpp(folder: Path, source: Path, build: Path) -> dict[str, torch.Tensor]:
    program, model, tower = (folder / name for name in ("driver", "model.gguf", "mmproj.gguf"))
    compile_driver("images_in_llama.cpp", source, build, program, "-lmtmd")
    jobs: list[list[Any]] = [[folder, "--outfile", model], [folder, "--outfile", tower, "--mmproj"]]
    arguments = [str(word) for job in jobs for word in ["--", *job, "--outtype", "f32"]]
    subprocess.run([sys.executable, "-B", SCRIPTS / "convert_tiny_model.py", source, *arguments], check=True)
    has_audio = gguf.GGUFReader(tower, "r+").fields["clip.has_audio_encoder"]
    has_audio.parts[-1][0] = False

    def run(mode: str, words: list[Any], width: int) -> torch.Tensor:
        ran = subprocess.run([program, model, tower, mode, *map(str, words)], capture_output=True)
        if ran.returncode != 0:
            sys.exit(ran.stderr.decode())
        return torch.frombuffer(bytearray(ran.stdout), dtype=torch.float32).view(-1, width)

    config, prompt, names = json.loads((folder / "config.json").read_text()), draw_prompt(0), iter(SHOWN)
    words = [folder / next(names) if token == IMAGE else token for token in prompt]
    logits = run("logits", words, config["vocab_size"])
    return golden(prompt, logits, run("embeddings", [folder / LARGE], config["hidden_size"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="the models' folders, if they are written already")
    parser.add_argument(
        "--llama", type=Path, nargs=2, metavar=("SOURCE", "BUILD"), help="with bin/libmtmd.so"
    )
    parser.add_argument("--out", type=Path, default=ROOT / "crates/ettin/tests/golden")
    args = parser.parse_args()
    with tiny_in_transformers.written(args.models) as models:
        results = {name: with_transformers(models / name) for name in IN_TRANSFORMERS}
        if args.llama:
            results["mimo"] = with_llama_cpp(models / "mimo", *args.llama)
        for name, tensors in results.items():
            save_file(tensors, args.out / f"{name}.images.safetensors")


if __name__ == "__main__":
    main()
