"""Writes the weights of a pack's quantized modules, with their padding, as F32 safetensors."""

import sys
from pathlib import Path

from quantized_weights import decode_weight, read_modules
from safetensors.torch import save_file


def main() -> None:
    pack, out = map(Path, sys.argv[1:])
    modules = {name: parts for name, parts in read_modules(pack).items() if "trellis" in parts}
    save_file({name: decode_weight(parts).float().contiguous() for name, parts in modules.items()}, out)


if __name__ == "__main__":
    main()
