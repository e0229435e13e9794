"""The CRDG: a causal language model with a LoRA adapter, and the mention finder on its states."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
lazy from peft import LoraConfig, get_peft_model
lazy from transformers import AutoModelForCausalLM

from vlkit.language.layer import is_llama
from vlkit.language.llama import FrozenLlama
from vlkit.language.token_tree import TokenTree
from vlkit.loading.hub import fetch, load_tokenizer, load_weights, loading_quietly, pin
from vlkit.resolution.adapters import load_trained, merge_adapter, save_trained
from vlkit.resolution.config import CrdgConfig
from vlkit.resolution.crdg.context import usable_context
from vlkit.resolution.crdg.mention_finder import MentionFinder
from vlkit.resolution.crdg.prompt import Prompter
from vlkit.runtime.attention import attention_for
from vlkit.runtime.hardware import repeatable_dtype
from vlkit.runtime.packing import pack_linears

WEIGHTS = "crdg.safetensors"
_TOKENS_A_PASS, _SHARED_TOKENS = 768, 3000  # these trade memory for speed


class Crdg(nn.Module):
    def __init__(self, config: CrdgConfig, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        folder = fetch(config.language_model, config.revision)
        name, revision = pin(config.language_model, folder)
        self.config = config.model_copy(update={"language_model": name, "revision": revision})
        attention = attention_for(device, dtype)
        with loading_quietly(name):
            base = load_weights(
                AutoModelForCausalLM, folder, dtype=dtype, attn_implementation=attention
            )
            context = usable_context(base, name)
            tokenizer = load_tokenizer(folder)
            lora = LoraConfig(
                r=config.lora_rank,
                lora_alpha=2 * config.lora_rank,
                target_modules="all-linear",
                fan_in_fan_out=any(type(part).__name__ == "Conv1D" for part in base.modules()),
            )
            self.model: Any = get_peft_model(base, lora).get_base_model()
        self.prompter = Prompter(tokenizer, config, context)
        self.finder = MentionFinder(2 * base.config.hidden_size)
        self.llama: FrozenLlama | None = None
        self.to(device)

    def forward(self, tree: TokenTree, span: slice = slice(0, None), cache: Any = None) -> Tensor:
        """(tokens in the span, 2, size). `cache` holds the tokens before, and takes these in.

        Beside its last state, a token has one from the middle, which knows more of syntax.
        """
        if self.llama:
            return torch.stack(self.llama(tree, span, cache), dim=1)
        device, dtype = self.model.device, self.model.get_input_embeddings().weight.dtype
        hidden = ~tree.visible(span).to(device)[None, None]
        output = self.model.base_model(
            input_ids=torch.tensor([tree.ids[span]], device=device),
            position_ids=torch.tensor([tree.positions[span]], device=device),
            attention_mask=hidden.to(dtype) * torch.finfo(dtype).min,
            cache=cache,
            use_cache=cache is not None,
            output_hidden_states=True,
        )
        middle = output.hidden_states[len(output.hidden_states) // 2]
        return torch.stack([middle[0], output.last_hidden_state[0]], dim=1)

    @property
    def shared_tokens(self) -> int:
        """How much of a dialogue to put in one tree. A mask spares a CPU none of the work."""
        return _SHARED_TOKENS if self.llama or self.model.device.type != "cpu" else 0

    def catch_up(self, tree: TokenTree, cache: Any) -> Tensor:
        """Run the tokens that `cache` lacks, in passes of like and bounded size."""
        start = cache.get_seq_length()
        passes = math.ceil((len(tree) - start) / _TOKENS_A_PASS)
        edges = (start + (len(tree) - start) * part // passes for part in range(passes + 1))
        return torch.cat([self(tree, slice(*span), cache) for span in pairwise(edges)])

    def logits(self, states: Tensor, among: Tensor | None = None) -> Tensor:
        """Next-token logits, over the whole vocabulary or, in float32, `among` some ids."""
        head = self.model.get_output_embeddings()
        if among is None:
            return head(states[:, -1].to(head.weight.dtype)).float()
        bias = None if head.bias is None else head.bias[among].float()
        return F.linear(states[:, -1].float(), head.weight[among].float(), bias)

    def save(self, folder: Path) -> None:
        save_trained(self, folder / WEIGHTS)

    def load(self, folder: Path) -> Self:
        load_trained(self, folder / WEIGHTS, self.config.language_model)
        return self

    def merged(self) -> Self:
        merge_adapter(self.model)
        return self.eval().requires_grad_(False)

    def frozen(self) -> Self:
        """As fast as it can run while a turn gets the same answer live and in a file.

        From then on it runs only through `catch_up`.
        """
        base, device = self.merged().model.base_model, self.model.device
        if device.type == "cpu" and is_llama(
            base.config.model_type, getattr(base.config, "hidden_act", None)
        ):
            self.llama = FrozenLlama(base, repeatable_dtype(device))
        else:
            pack_linears(base)
        return self
