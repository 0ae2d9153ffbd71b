"""Lucebox's GGUF files of DFlash heads, under llama.cpp's names."""

from dataclasses import replace

from stretto.models.source import Source
from stretto.weights.model_file import ModelFile

FAMILIES = "qwen35-dflash-draft", "dflash-draft"
_TENSORS = {"dflash.fc.weight": "fc.weight", "dflash.hidden_norm.weight": "enc.output_norm.weight"}


def as_dflash(source: Source, target: Source) -> ModelFile:
    file, start = source.file, f"{source.family}."
    outputs = file.get_list(f"{start}dflash.target_layer_ids", int, [])
    if not outputs:  # older files leave them to the server, which spreads them evenly
        count = min(source.count("dflash.n_target_layers"), len(target.blocks))
        outputs = [1 + k * ((len(target.blocks) - 2) // max(count - 1, 1)) for k in range(count)]
    metadata = {key.replace(start, "dflash.", 1): value for key, value in file.metadata.items()} | {
        "general.architecture": "dflash",
        "dflash.block_size": source.count("dflash.block_size", 16),
        "dflash.target_layers": [layer + 1 for layer in outputs],
        "tokenizer.ggml.mask_token_id": file.get(f"{start}dflash.mask_token_id", int),
    }
    tensors = {_TENSORS.get(name, name): tensor for name, tensor in file.tensors.items()}
    return replace(file, metadata=metadata, tensors=tensors)
