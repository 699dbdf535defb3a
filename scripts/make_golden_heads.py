"""Regenerates the expected logits of the tiny models' prediction heads with transformers, in F32.

Place p of a head gets token p and the model's hidden state of token p - 1, or zeros at place 0. For each way
of feeding the heads, a file has the first head's logits at every place, and then those of DEPTH further
drafts from each of ANCHORS, which are taken to be the sequence's own next tokens. Row r keeps only the
tokens r % STRIDE, r % STRIDE + STRIDE, and so on.

transformers wires the Qwens' heads itself. GLM's and MiMo's are its generic head around their own layers.
"""

import argparse
import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tiny_in_transformers
import torch
from make_golden_logits import LEAST_GAP, POSITIONS, STRIDE, TopKGaps
from quantized_weights import Parts, decode_weight, read_modules
from safetensors.torch import save_file
from tiny_in_transformers import ROOT
from transformers.modeling_layers import MtpLayer, MtpLayerHC

GOLDEN = ROOT / "crates/engine/tests/drafting/golden"
ANCHORS = [6, 61]  # the second's drafts cross the end of a page and of an indexer's group
DEPTH = 4  # more than MiMo has heads
# In every tiny model this layer attends as the heads do.
LIKE_LAYER = 1
RENAMED = {
    "pre_fc_norm_embedding": "enorm",
    "pre_fc_norm_hidden": "hnorm",
    "fc": "eh_proj",
    "fc_embedding": "e_proj",
    "fc_hidden": "h_proj",
    "norm": "post_norm",
    "final_layernorm": "post_norm",
    "shared_head.norm": "post_norm",
    "pre_mlp_layernorm": "post_attention_layernorm",
}


@dataclass(frozen=True)
class Feed:
    name: str
    normed: bool  # whether hidden states are taken after the final norm
    chains: bool  # whether a draft comes with its head's hidden state, or with the model's last


NORMED = Feed("mtp", normed=True, chains=True)
MODELS = {
    "glm": (["model.language_model.layers.4."], [NORMED]),
    "mimo": (
        [f"model.mtp.layers.{index}." for index in range(3)],
        [Feed("mtp", normed=True, chains=False), Feed("mtp-chained", normed=False, chains=True)],
    ),
    "qwen-hybrid": (["mtp."], [NORMED]),
    "qwen-moe": (["mtp."], [NORMED]),
    "flash-next": (["mtp."], [Feed("mtp", normed=False, chains=True)]),
}


class PlainLayer(torch.nn.Module):  # type: ignore[misc]
    """One of GLM's layers on a single residual."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        for name in ("input_layernorm", "self_attn", "post_attention_layernorm", "mlp"):
            setattr(self, name, getattr(layer, name))

    def forward(self, hidden: torch.Tensor, attention_mask: Any, **_others: Any) -> torch.Tensor:
        hidden = hidden + self.self_attn(self.input_layernorm(hidden), attention_mask)[0]
        return hidden + self.mlp(self.post_attention_layernorm(hidden))


def head_weights(folder: Path, prefix: str) -> Parts:
    """Decoded, with the experts stacked, and named as within one layer."""
    config = json.loads((folder / "config.json").read_text())
    weights: Parts = {}
    for module, parts in read_modules(folder).items():
        if not f"{module}.".startswith(prefix):
            continue
        module = module.removeprefix(prefix).removeprefix("layers.0.")
        if module.endswith("qkv_proj"):
            weights |= tiny_in_transformers.mimo_projections(module, parts, config)
        elif "weight_scale_inv" in parts:
            weights[f"{module}.weight"] = decode_weight(parts)
        else:
            for suffix, tensor in parts.items():
                weights[f"{RENAMED.get(module, module)}.{suffix.replace('attention_sink_bias', 'sinks')}"] = (
                    tensor
                )
    if count := sum(name.startswith("mlp.experts.") and name.endswith("up_proj.weight") for name in weights):
        gate, up, down = (
            torch.stack([weights.pop(f"mlp.experts.{index}.{part}_proj.weight") for index in range(count)])
            for part in ("gate", "up", "down")
        )
        weights |= {"mlp.experts.gate_up_proj": torch.cat([gate, up], 1), "mlp.experts.down_proj": down}
    return weights


def load_head(decoder: Any, folder: Path, prefix: str) -> Any:
    layer = copy.deepcopy(decoder.layers[LIKE_LAYER])
    if folder.name == "mimo":
        layer.mlp = copy.deepcopy(decoder.layers[0].mlp)
    if folder.name == "glm":
        layer = PlainLayer(layer)
    if mixer := getattr(decoder, "hyper_connection_mixer", None):
        head = MtpLayerHC(decoder.config, lambda *_: layer, type(mixer.hc_norm), type(mixer), LIKE_LAYER)
    else:
        head = MtpLayer(decoder.config, lambda *_: layer, type(decoder.norm), LIKE_LAYER)
    own = dict(head.named_children())
    weights = head_weights(folder, prefix).items()
    head.load_state_dict(
        {name if name.split(".")[0] in own else f"mtp_block.{name}": w for name, w in weights}
    )
    return head.eval()


def run_model(model: Any, tokens: torch.Tensor, feed: Feed) -> tuple[torch.Tensor, dict[str, Any]]:
    """The hidden state before each place, and the masks and rotations of a head over those places."""
    decoder, seen = model.get_decoder(), dict[str, Any]()
    last = getattr(decoder, "hyper_connection_mixer", None) or decoder.norm
    with (
        last.register_forward_hook(lambda _, args, out: seen.update(hidden=out if feed.normed else args[0])),
        decoder.layers[LIKE_LAYER].register_forward_pre_hook(
            lambda _, _args, kwargs: seen.update(kwargs), with_kwargs=True
        ),
    ):
        model(tokens[None], use_cache=False)
    hidden = torch.cat([torch.zeros_like(seen["hidden"][:, :1]), seen["hidden"][:, :-1]], 1)
    return hidden, {key: seen.get(key) for key in ("position_embeddings", "attention_mask", "position_ids")}


def run_head(
    model: Any, head: Any, tokens: torch.Tensor, hidden: torch.Tensor, feed: Feed
) -> tuple[torch.Tensor, torch.Tensor]:
    """Every place's logits, and the hidden state that goes with a draft from the last."""
    places, seen = run_model(model, tokens, feed)[1], []
    with head.mtp_block.register_forward_hook(lambda _, _args, out: seen.append(out)):
        normed = head(model.get_input_embeddings()(tokens[None]), hidden, cache=None, **places)
    following = (normed if feed.normed else seen[0]) if feed.chains else hidden
    return model.lm_head(normed)[0], following[:, -1:]


def kept_logits(model: Any, heads: list[Any], tokens: torch.Tensor, feed: Feed) -> torch.Tensor:
    of_model = run_model(model, tokens, feed)[0]
    rows = list(run_head(model, heads[0], tokens, of_model, feed)[0])
    for anchor in ANCHORS:
        hidden = of_model[:, : anchor + 1]
        for depth in range(DEPTH + 1):
            head = heads[min(depth, len(heads) - 1)]
            logits, following = run_head(model, head, tokens[: anchor + depth + 1], hidden, feed)
            hidden = torch.cat([hidden, following], 1)
            if depth > 0:
                rows.append(logits[-1])
    return torch.stack([row[index % STRIDE :: STRIDE] for index, row in enumerate(rows)])


def golden(folder: Path) -> dict[str, torch.Tensor]:
    model = tiny_in_transformers.load(folder)
    prefixes, feeds = MODELS[folder.name]
    heads = [load_head(model.get_decoder(), folder, prefix) for prefix in prefixes]
    for draw in range(1000):
        tokens = torch.randint(256, [POSITIONS], generator=torch.Generator().manual_seed(draw))
        with TopKGaps() as gaps:
            run_model(model, tokens, feeds[0])
            if gaps.narrowest <= LEAST_GAP:
                continue
            results = {feed.name: kept_logits(model, heads, tokens, feed) for feed in feeds}
        if gaps.narrowest > LEAST_GAP:
            print(f"{folder.name}: draw {draw}, narrowest cut {gaps.narrowest:.1e}")
            return {"tokens": tokens.float(), "anchors": torch.tensor(ANCHORS).float()} | results
    raise ValueError(f"{folder.name}: every draw of tokens ties at a top-k cut")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="the models' folders, if they are written already")
    parser.add_argument("--out", type=Path, default=GOLDEN)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with tiny_in_transformers.written(args.models) as models:
        for name in MODELS:
            save_file(golden(models / name), args.out / f"{name}.heads.safetensors")


if __name__ == "__main__":
    main()
