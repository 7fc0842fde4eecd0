"""Runs GPT-2 with each layer's heads and hidden units split among the ranks, and checks its tokens against one rank's.

torchrun --standalone --nproc-per-node 2 examples/tensor_parallel/generate.py
"""

import argparse
import time
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

import interlock.torch  # noqa: F401


def own_part(tensor: torch.Tensor, dim: int, fused: int = 1) -> nn.Parameter:
    """This rank's share of each of `fused` matrices that lie side by side."""
    parts = [matrix.chunk(dist.get_world_size(), dim)[dist.get_rank()] for matrix in tensor.chunk(fused, dim)]
    return nn.Parameter(torch.cat(parts, dim), requires_grad=False)


def split_columns(layer: Any, fused: int = 1) -> None:
    layer.weight, layer.bias = own_part(layer.weight, 1, fused), own_part(layer.bias, 0, fused)
    layer.nf = len(layer.bias)


class SplitRows(nn.Module):
    """Each rank multiplies its share of the input; an all-reduce adds the products up."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weight, self.bias = own_part(layer.weight, 0), layer.bias
        self.group: dist.ProcessGroup | None = None

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        product = hidden @ self.weight
        dist.all_reduce(product, group=self.group)
        return product.add_(self.bias)


class SplitVocabulary(nn.Module):
    """Each rank scores its share of the words; an all-gather joins the scores."""

    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.words = head.out_features
        self.weight = own_part(nn.functional.pad(head.weight, (0, 0, 0, -self.words % dist.get_world_size())), 0)
        self.group: dist.ProcessGroup | None = None

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        own = nn.functional.linear(hidden, self.weight)
        scores = [torch.empty_like(own) for _ in range(dist.get_world_size())]
        dist.all_gather(scores, own, group=self.group)
        return torch.cat(scores, -1)[..., : self.words]


def shard(model: Any) -> Any:
    ranks = dist.get_world_size()
    if model.config.n_head % ranks:
        raise SystemExit(f"{ranks} ranks cannot share {model.config.n_head} attention heads evenly")
    for block in model.transformer.h:
        split_columns(block.attn.c_attn, fused=3)
        block.attn.num_heads //= ranks
        block.attn.split_size //= ranks
        block.attn.c_proj = SplitRows(block.attn.c_proj)
        split_columns(block.mlp.c_fc)
        block.mlp.c_proj = SplitRows(block.mlp.c_proj)
    model.lm_head = SplitVocabulary(model.lm_head)
    return model


@torch.inference_mode()
def generate(model: Any, prompt: torch.Tensor, count: int) -> list[int]:
    lengths = {"min_new_tokens": count, "max_new_tokens": count}
    output = model.generate(prompt, attention_mask=torch.ones_like(prompt), do_sample=False, pad_token_id=0, **lengths)
    return output[0, -count:].tolist()


def main() -> None:
    from transformers import AutoTokenizer, GPT2LMHeadModel

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2 on Hugging Face, or a folder")
    parser.add_argument("--prompt", default="The fastest way to add up numbers is")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--backend", default="interlock")
    options = parser.parse_args()

    dist.init_process_group(options.backend)
    tokenizer, model = AutoTokenizer.from_pretrained(options.model), GPT2LMHeadModel.from_pretrained(options.model)
    prompt = tokenizer(options.prompt, return_tensors="pt").input_ids
    expected = generate(model, prompt, options.tokens)
    shard(model)
    dist.barrier()
    began = time.perf_counter()
    tokens = generate(model, prompt, options.tokens)
    rate = len(tokens) / (time.perf_counter() - began)
    if tokens != expected:
        raise SystemExit(f"the ranks wrote {tokenizer.decode(tokens)!r}, but one wrote {tokenizer.decode(expected)!r}")
    if dist.get_rank() == 0:
        print(f"{options.prompt}{tokenizer.decode(tokens)}")
        print(f"{dist.get_world_size()} ranks wrote the same {len(tokens)} tokens as one, at {rate:.1f} a second")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
