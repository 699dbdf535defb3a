"""Regenerates the tiny models' expected logits with transformers, in F32.

The tests' own builder writes the models. To keep the files small, position p keeps only the tokens
p % STRIDE, p % STRIDE + STRIDE, and so on. A model with a long context also gets `far_logits`: the same
tokens with rotary positions from FAR_START on.
"""

import argparse
from pathlib import Path
from typing import Any

import tiny_in_transformers
import torch
from safetensors.torch import save_file
from tiny_in_transformers import ROOT

POSITIONS = 80  # more than a page of the cache, a window or an indexer's budget
STRIDE = 8
FAR_START = 262_144 - POSITIONS // 2
# Where Flash-Next's n-grams restart: once alone, twice running, and at the end of a page.
END_POSITIONS = [17, 40, 41, 63]
# A hundred times F32's rounding of a score, so that no correct implementation chooses otherwise.
LEAST_GAP = 1e-4


class TopKGaps(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Finds the narrowest cut of any router or indexer, relative to its row's largest score."""

    narrowest = float("inf")

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        if function in (torch.topk, torch.Tensor.topk):
            chosen = result.values.shape[-1]
            rows = args[0].flatten(0, -2).sort(descending=True).values
            # The routers also rank their experts two to a group, which decides nothing with one group.
            if chosen < rows.shape[-1] and chosen != 2:
                gaps = (rows[:, chosen - 1] - rows[:, chosen]) / rows[:, 0].abs()
                self.narrowest = min([self.narrowest, *gaps[rows[:, chosen].isfinite()].tolist()])
        return result


def draw_tokens(model: Any, draw: int) -> torch.Tensor:
    config = model.config.get_text_config()
    positions = torch.arange(POSITIONS)
    tokens = (positions**2 * 7 + positions * 30 + 3 + draw) % config.vocab_size
    if getattr(config, "ple_layer_ids", None):
        tokens[END_POSITIONS] = config.eos_token_id
    return tokens


def kept_logits(model: Any, tokens: torch.Tensor, start: int) -> torch.Tensor:
    position_ids = start + torch.arange(POSITIONS)
    logits = model(tokens[None], position_ids=position_ids[None], use_cache=False).logits[0]
    return torch.stack([row[position % STRIDE :: STRIDE] for position, row in enumerate(logits)])


def golden(folder: Path) -> dict[str, torch.Tensor]:
    model = tiny_in_transformers.load(folder)
    starts = {"logits": 0}
    if model.config.get_text_config().max_position_embeddings >= FAR_START + POSITIONS:
        starts["far_logits"] = FAR_START
    for draw in range(100):
        tokens = draw_tokens(model, draw)
        with TopKGaps() as gaps:
            results = {name: kept_logits(model, tokens, start) for name, start in starts.items()}
        if gaps.narrowest > LEAST_GAP:
            print(f"{folder.name}: draw {draw}, narrowest cut {gaps.narrowest:.1e}")
            return {"tokens": tokens.float()} | results
    raise ValueError(f"{folder.name}: every draw of tokens ties at a top-k cut")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="the models' folders, if they are written already")
    parser.add_argument("--out", type=Path, default=ROOT / "crates/ettin/tests/golden")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with tiny_in_transformers.written(args.models) as models:
        for folder in sorted(models.iterdir()):
            save_file(golden(folder), args.out / f"{folder.name}.safetensors")


if __name__ == "__main__":
    main()
