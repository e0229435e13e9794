"""The CRDG: a causal language model with a LoRA adapter, and the mention finder on its states."""

from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from vlkit.attention import attention_for
from vlkit.errors import ModelError
from vlkit.hub import fetch, load_weights, loading, loading_quietly, pin
from vlkit.model_folder import write_weights
from vlkit.resolution.config import CrdgConfig
from vlkit.resolution.mention_finder import MentionFinder
from vlkit.resolution.prompt import Prompter
from vlkit.resolution.token_tree import TokenTree

WEIGHTS = "crdg.safetensors"


class Crdg(nn.Module):
    def __init__(self, config: CrdgConfig, device: torch.device, dtype: torch.dtype) -> None:
        from peft import LoraConfig, get_peft_model
        from transformers import AutoModelForCausalLM, AutoTokenizer

        super().__init__()
        folder = fetch(config.language_model, config.revision)
        name, revision = pin(config.language_model, folder)
        self.config = config.model_copy(update={"language_model": name, "revision": revision})
        attention = attention_for(device, dtype)
        with loading_quietly(name):
            base = load_weights(
                AutoModelForCausalLM, folder, dtype=dtype, attn_implementation=attention
            )
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            lora = LoraConfig(
                r=config.lora_rank,
                lora_alpha=2 * config.lora_rank,
                target_modules="all-linear",
                fan_in_fan_out=any(type(part).__name__ == "Conv1D" for part in base.modules()),
            )
            self.model: Any = get_peft_model(base, lora).get_base_model()
        self.prompter = Prompter(tokenizer, config, base.config.max_position_embeddings)
        self.finder = MentionFinder(2 * base.config.hidden_size)
        self.to(device)

    def forward(self, tree: TokenTree, cache: Any = None) -> tuple[Tensor, Tensor]:
        """Run the tokens that `cache` lacks. Returns their last states, and the finder's."""
        start = 0 if cache is None else cache.get_seq_length()
        device, dtype = self.model.device, self.model.get_input_embeddings().weight.dtype
        hidden = ~tree.visible(start).to(device)[None, None]
        output = self.model.base_model(
            input_ids=torch.tensor([tree.ids[start:]], device=device),
            position_ids=torch.tensor([tree.positions[start:]], device=device),
            attention_mask=hidden.to(dtype) * torch.finfo(dtype).min,
            cache=cache,
            use_cache=cache is not None,
            output_hidden_states=True,
        )
        last = output.last_hidden_state[0]
        # The middle of a language model knows more of syntax than its end.
        middle = output.hidden_states[len(output.hidden_states) // 2][0]
        return last, torch.cat([F.layer_norm(s.float(), s.shape[-1:]) for s in (middle, last)], -1)

    def logits(self, states: Tensor, among: Tensor | None = None) -> Tensor:
        """Next-token logits, over the whole vocabulary or only `among` some ids."""
        head = self.model.get_output_embeddings()
        rows = slice(None) if among is None else among
        bias = None if head.bias is None else head.bias[rows]
        return F.linear(states.to(head.weight.dtype), head.weight[rows], bias).float()

    def _trained(self) -> dict[str, Tensor]:
        return {name: p.detach() for name, p in self.named_parameters() if p.requires_grad}

    def save(self, folder: Path) -> None:
        write_weights(folder / WEIGHTS, self._trained())

    def load(self, folder: Path) -> Self:
        with loading(folder):
            weights = load_file(folder / WEIGHTS)
            if weights.keys() != self._trained().keys():
                raise ModelError(f"{folder / WEIGHTS} does not fit {self.config.language_model}")
            self.load_state_dict(weights, strict=False)
        return self

    def merged(self) -> Self:
        """Fold the adapter into the weights: faster to run, but no longer trainable."""
        from peft.tuners.lora import LoraLayer

        for name, part in list(self.model.named_modules()):
            if isinstance(part, LoraLayer):
                part.merge()
                self.model.set_submodule(name, part.get_base_layer())
        return self.eval().requires_grad_(False)
