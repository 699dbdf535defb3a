"""Runs llama.cpp's converter on one of the tests' tiny models.

usage: convert_tiny_model.py LLAMA_SOURCE FOLDER [the converter's options]

The converter recognises a pre-tokenizer by a hash over a published vocabulary, so it has to be told
this one's. Nothing else is changed.
"""

import importlib
import runpy
import sys
from pathlib import Path


def main() -> None:
    source = Path(sys.argv.pop(1))
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    base = importlib.import_module("conversion.base")
    base.TextModel.get_vocab_base_pre = lambda _model, _tokenizer: "gpt-2"
    runpy.run_path(str(source / "convert_hf_to_gguf.py"), run_name="__main__")


if __name__ == "__main__":
    main()
