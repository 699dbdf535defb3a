"""Loads the tests' tiny models into transformers, in F32."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from quantized_weights import Parts, decode_weight, read_modules

ROOT = Path(__file__).resolve().parent.parent
WRITER = ["cargo", "run", "-p", "ettin-testkit", "--example", "write_tiny_models"]
LOADING = {"dtype": torch.float32, "attn_implementation": "eager"}
MIMO_SHARDS = 4

Config = dict[str, Any]


@contextmanager
def written(models: Path | None) -> Iterator[Path]:
    """Gives `models`, or else a folder of new ones. Meanwhile torch is quiet and repeatable."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        if models is None:
            subprocess.run([*WRITER, scratch], cwd=ROOT, check=True)
        yield models or Path(scratch)


def load_dense(folder: Path, config: Config) -> Any:
    if config.pop("quantization_config", None) is None:
        return transformers.AutoModelForCausalLM.from_pretrained(folder, **LOADING)

    modules = read_modules(folder)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**config), **LOADING
    )
    for name, parameter in model.named_parameters():
        module, suffix = name.rsplit(".", 1)
        padded = decode_weight(modules[module]) if suffix == "weight" else modules[module][suffix]
        parameter.copy_(padded[tuple(slice(extent) for extent in parameter.shape)])
    return model.eval()


def mimo_config(config: Config) -> Config:
    """transformers knows only the model's predecessor, which computes the same under other keys."""
    # Given `sliding_window_size`, it would add one key to the window that llama.cpp and ExLlamaV3 use.
    converted = {
        key: value for key, value in config.items() if key not in ("sliding_window_size", "rope_theta")
    }
    rope = config["rope_parameters"]
    return converted | {
        "model_type": "mimo_v2_flash",
        "architectures": ["MiMoV2FlashForCausalLM"],
        "rms_norm_eps": config["layernorm_epsilon"],
        "layer_types": [("full_attention", "sliding_attention")[i] for i in config["hybrid_layer_pattern"]],
        "mlp_layer_types": [("dense", "sparse")[i] for i in config["moe_layer_freq"]],
        "rope_parameters": {
            "full_attention": rope,
            "sliding_attention": rope | {"rope_theta": config["swa_rope_theta"]},
        },
    }


def mimo_projections(module: str, parts: Parts, config: Config) -> Parts:
    """Each shard of `qkv_proj` has its own scales, and its share of the query, key and value rows."""
    codes, scales = (parts[suffix].chunk(MIMO_SHARDS) for suffix in ("weight", "weight_scale_inv"))
    key, value = config["head_dim"], config["v_head_dim"]
    query_rows = config["num_attention_heads"] * key // MIMO_SHARDS
    kv_heads = (len(codes[0]) - query_rows) // (key + value)
    shards = [
        decode_weight({"weight": weight, "weight_scale_inv": scale}).split(
            [query_rows, kv_heads * key, kv_heads * value]
        )
        for weight, scale in zip(codes, scales, strict=True)
    ]
    names = [module.replace("qkv_proj", f"{part}_proj.weight") for part in "qkv"]
    return {name: torch.cat([shard[part] for shard in shards]) for part, name in enumerate(names)}


def load_hybrid(folder: Path, config: Config) -> Any:
    """Only quantization is undone here: transformers maps the publisher's names itself."""
    config.pop("quantization_config", None)
    weights: Parts = {}
    for module, parts in read_modules(folder).items():
        if module.startswith("visual."):  # transformers lacks MiMo's tower
            continue
        if module.endswith("qkv_proj"):
            weights |= mimo_projections(module, parts, config)
        elif parts.keys() & {"weight_scale", "weight_scale_inv"}:
            weights[f"{module}.weight"] = decode_weight(parts).float()
        else:
            weights |= {f"{module}.{suffix}": tensor for suffix, tensor in parts.items()}

    if config["model_type"] == "mimo_v2":
        config = mimo_config(config)
    model, report = getattr(transformers, config["architectures"][0]).from_pretrained(
        None,
        config=transformers.AutoConfig.for_model(**config),
        state_dict=weights,
        output_loading_info=True,
        **LOADING,
    )
    if missing := report["missing_keys"]:
        raise ValueError(f"{folder} lacks {missing}")
    return model


def load(folder: Path) -> Any:
    config = json.loads((folder / "config.json").read_text())
    is_hybrid = "text_config" in config or config["model_type"] == "mimo_v2"
    return (load_hybrid if is_hybrid else load_dense)(folder, config)
