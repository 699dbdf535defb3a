"""Runs llama.cpp's converter on some of the tests' tiny models, with its slow imports made only once.

usage: convert_tiny_model.py LLAMA_SOURCE [-- FOLDER the converter's options]...

Two things are changed. The converter recognises a pre-tokenizer by a hash over a published vocabulary, so
it has to be told this one's. And it is made to read config.json itself: transformers renames the kind of
Flash-Next's attention layers, and the converter would then leave their indexers switched off.
"""

import importlib
import itertools
import logging
import multiprocessing
import runpy
import sys
from pathlib import Path
from typing import Any


def main() -> None:
    source, arguments = Path(sys.argv[1]), sys.argv[2:]
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    base: Any = importlib.import_module("conversion.base")
    base.TextModel.get_vocab_base_pre = lambda _model, _tokenizer: "gpt-2"
    base.AutoConfig = None
    logging.disable(logging.WARNING)
    importlib.import_module("transformers.models.auto.tokenization_auto")
    for is_separator, job in itertools.groupby(arguments, lambda argument: argument == "--"):
        if is_separator:
            continue
        sys.argv[1:] = job
        # A conversion alters tables that the next would read, so each gets a copy of this process.
        child = multiprocessing.get_context("fork").Process(
            target=runpy.run_path, args=[str(source / "convert_hf_to_gguf.py"), None, "__main__"]
        )
        child.start()
        child.join()
        if child.exitcode != 0:
            sys.exit(f"converting {sys.argv[1]} failed")


if __name__ == "__main__":
    main()
