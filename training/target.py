"""The model that a head drafts for, as transformers runs it."""

import torch
import transformers
from torch import Tensor


class Target:
    def __init__(self, name: str, device: str) -> None:
        kind = torch.float32 if device == "cpu" else torch.bfloat16
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=kind)
        self._model = model.to(device).requires_grad_(False).eval()
        self.config = model.config.get_text_config()
        if (layers := self.config.num_hidden_layers) < 4:
            raise SystemExit(f"{name} has {layers} layers; a head needs a model of 4 or more")
        self.taps = [2, layers // 2, layers - 3]  # the layers whose inputs a head reads

    @property
    def embeddings(self) -> Tensor:
        return self._model.get_input_embeddings().weight.detach().float()

    @property
    def output(self) -> Tensor:
        return self._model.get_output_embeddings().weight.detach().float()

    def states(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The taps side by side, and what the output matrix turns into logits."""
        result = self._model.base_model(
            tokens[None].to(self._model.device), output_hidden_states=True, use_cache=False
        )
        taps = torch.cat([result.hidden_states[layer][0] for layer in self.taps], -1)
        return taps, result.last_hidden_state[0] / getattr(self.config, "logits_scaling", 1)
