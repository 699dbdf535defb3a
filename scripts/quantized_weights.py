"""Decodes quantized weights from the formats' definitions, with none of ettin's code."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

Array = NDArray[Any]
Parts = dict[str, torch.Tensor]


def hadamard(size: int) -> Array:
    index = np.arange(size)
    signs = 1.0 - 2.0 * (np.bitwise_count(index[:, None] & index) % 2)
    return np.asarray(signs / np.sqrt(size))


def codebook(name: str) -> Array:
    """The value of each 16-bit state."""
    states = np.arange(1 << 16, dtype=np.uint32)
    if name == "mul1":
        byte_sums = (states * np.uint32(0x83DCD12D)).view(np.uint8).reshape(-1, 4).sum(axis=1)
        values = (1024.0 + byte_sums) * (887 / 131072) - 10.3828125
    else:
        factor, offset = (0xCBAC1FED, 0) if name == "mcg" else (89226354, 64248484)
        mixed = ((states * np.uint32(factor) + np.uint32(offset)) & 0x8FFF8FFF) ^ 0x3B603B60
        values = mixed.view(np.float16).reshape(-1, 2).astype(np.float64).sum(axis=1)
    return np.asarray(values.astype(np.float16), dtype=np.float64)


def exl3_linear(parts: Parts) -> Array:
    trellis = parts["trellis"].numpy()
    tiles_in, tiles_out, words = trellis.shape
    stream = np.unpackbits(trellis.view("<u4").astype(">u4").view(np.uint8), axis=-1)
    position = np.arange(256)
    ends = (position + 1) * words // 16
    windows = (ends[:, None] + np.arange(-16, 0)) % (16 * words)
    states = stream[..., windows] @ (1 << np.arange(15, -1, -1))

    lane, slot = position // 8, position % 8
    rows = 2 * (lane % 4) + (slot & 1) + 8 * ((slot >> 1) & 1)
    columns = lane // 4 + 8 * (slot >> 2)
    tiles = np.empty((tiles_in, tiles_out, 16, 16))
    tiles[:, :, rows, columns] = codebook(next((n for n in ("mul1", "mcg") if n in parts), "3inst"))[states]
    inner = tiles.transpose(0, 2, 1, 3).reshape(16 * tiles_in, 16 * tiles_out)

    left, right = (np.kron(np.eye(size // 128), hadamard(128)) for size in inner.shape)
    scales = np.outer(parts["suh"].double().numpy(), parts["svh"].double().numpy())
    return np.asarray((left @ inner @ right * scales).T)


def exl3_table(parts: Parts) -> Array:
    signs = parts["signs"].double().numpy()
    rings = parts["trellis"].numpy().reshape(len(parts["trellis"]), len(signs), -1)
    scales = rings[..., :1].copy().view(np.float16)
    bits = (rings.shape[-1] - 1) // 16
    stream = np.unpackbits(rings[..., 1:].copy().view(np.uint8), axis=-1, bitorder="little")
    symbols = stream.reshape(*rings.shape[:2], 256, bits) @ (1 << np.arange(bits))
    states = sum(np.roll(symbols, back, axis=-1) << (back * bits) for back in range(-(-16 // bits))) & 0xFFFF
    return np.asarray((codebook("mul1")[states] * scales) @ hadamard(256) * signs).reshape(len(rings), -1)


def mxfp4(parts: Parts) -> Array:
    packed = parts["weight"].numpy()
    codes = np.stack([packed & 15, packed >> 4], axis=-1).reshape(len(packed), -1)
    magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    scales = 2.0 ** (parts["weight_scale"].numpy().astype(int) - 127)
    return np.asarray(np.concatenate([magnitudes, -magnitudes])[codes] * scales.repeat(32, axis=1))


def fp8(parts: Parts) -> Array:
    codes = parts["weight"].float().numpy()
    scales = parts["weight_scale_inv"].numpy().repeat(128, axis=0).repeat(128, axis=1)
    return np.asarray(codes * scales[: codes.shape[0], : codes.shape[1]])


def decode_weight(parts: Parts) -> torch.Tensor:
    decoders = {"signs": exl3_table, "suh": exl3_linear, "weight_scale": mxfp4, "weight_scale_inv": fp8}
    decoder = next((decoder for marker, decoder in decoders.items() if marker in parts), None)
    return torch.from_numpy(decoder(parts)) if decoder else parts["weight"]


def read_modules(folder: Path) -> dict[str, Parts]:
    """A checkpoint's tensors, by the two halves of their names."""
    modules: dict[str, Parts] = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        module, suffix = name.rsplit(".", 1)
        modules.setdefault(module, {})[suffix] = tensor
    return modules
