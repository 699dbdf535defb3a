"""Writes random weights in every block format, with the values that outside decoders give them.

    PYTHONPATH=LLAMA_CPP/gguf-py python scripts/make_block_vectors.py crates/formats/tests/data

blocks.gguf is written and decoded by llama.cpp's gguf-py (the release on PyPI lacks Q2_0).
scaled/model.safetensors holds block FP8 decoded by torch, and MXFP4 decoded by transformers.
"""

import argparse
from pathlib import Path

import gguf
import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

BLOCK_TYPES = [
    *["F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_0", "MXFP4"],
    *["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"],
    *["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"],
]
ROW_LEN = 256


def random_rows(rng: np.random.Generator, kind: gguf.GGMLQuantizationType, rows: int) -> NDArray[np.uint8]:
    """Random bytes, with each block redrawn until it is finite: no knowledge of the layout."""
    block_len, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.zeros((rows * ROW_LEN // block_len, block_bytes), np.uint8)
    redraw = np.arange(len(blocks))
    while len(redraw):
        blocks[redraw] = rng.integers(256, size=(len(redraw), block_bytes), dtype=np.uint8)
        with np.errstate(all="ignore"):
            values = gguf.quants.dequantize(blocks, kind)
        redraw = np.flatnonzero(~np.isfinite(values).all(axis=1))
    return blocks.reshape(rows, -1)


def write_blocks(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "vectors")
    writer.add_custom_alignment(64)
    writer.add_uint8("u8", 200)
    writer.add_int8("i8", -100)
    writer.add_uint16("u16", 60_000)
    writer.add_int16("i16", -30_000)
    writer.add_uint32("u32", 4_000_000_000)
    writer.add_int32("i32", -2_000_000_000)
    writer.add_uint64("u64", 2**64 - 1)
    writer.add_int64("i64", -(2**63))
    writer.add_float32("f32", 0.25)
    writer.add_float64("f64", -1.5)
    writer.add_bool("bool", True)
    writer.add_array("strings", ["a", "", "\u00e9\n"])
    writer.add_array("ints", [1, -2, 3])
    for name in BLOCK_TYPES:
        kind = gguf.GGMLQuantizationType[name]
        data = random_rows(rng, kind, rows)
        writer.add_tensor(f"{name}.weight", data, raw_dtype=kind)
        writer.add_tensor(f"{name}.expected", gguf.quants.dequantize(data, kind))
    for dtype in (np.int8, np.int16, np.int32, np.int64, np.float64):
        writer.add_tensor(dtype.__name__, np.zeros((2, 3), dtype))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_scaled(path: Path, rows: int) -> None:
    torch.manual_seed(0)
    # Both sides end in a partial block. The expected rows straddle two blocks and use every code.
    codes = torch.randperm(129 * 140).to(torch.uint8).reshape(129, 140)
    codes.view(-1)[-256:] = torch.arange(256).to(torch.uint8)
    fp8 = codes.view(torch.float8_e4m3fn)
    scales = torch.rand(2, 2) + 0.5
    spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:129, :140]

    packed = torch.randint(256, (rows, ROW_LEN // 2), dtype=torch.uint8)
    exponents = torch.randint(1, 253, (rows, ROW_LEN // 32), dtype=torch.uint8)
    blocks = packed.reshape(1, rows, -1, 16)
    transposed = convert_moe_packed_tensors(blocks, exponents[None], dtype=torch.float32)

    tensors = {
        "fp8.weight": fp8,
        "fp8.weight_scale_inv": scales,
        "fp8.expected_last_rows": (fp8.float() * spread)[-2:].clone(),
        "mxfp4.weight": packed,
        "mxfp4.weight_scale": exponents,
        "mxfp4.expected": transposed[0].T.contiguous(),
    }
    save_file(tensors, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=2, help=f"rows of {ROW_LEN} weights a type")
    args = parser.parse_args()
    (args.folder / "scaled").mkdir(parents=True, exist_ok=True)
    write_blocks(args.folder / "blocks.gguf", args.rows)
    write_scaled(args.folder / "scaled" / "model.safetensors", args.rows)


if __name__ == "__main__":
    main()
