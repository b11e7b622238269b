"""Prompt methods on a tiny float64 ViT, and its forward pass stated plainly for one image."""

import torch
from timm.models import VisionTransformer

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods import find_method
from cl_core.models.backbone import Backbone
from tests.cl_core.methods.cases import Work

SHAPE = {"img_size": 16, "patch_size": 8, "embed_dim": 32, "depth": 6, "num_heads": 4, "num_classes": 0}
IMAGES = Batch(5 * torch.randn(8, 3, 16, 16, generator=torch.Generator().manual_seed(0)).double(), torch.arange(8) % 2)


def build(name, tasks=2, vit=None, **settings):
    kind, backbone = find_method(name), Backbone(vit or VisionTransformer(**SHAPE), 16, (0, 0, 0), (1, 1, 1))
    method = kind(kind.Settings(name=name, **settings), backbone, tasks)
    for index in range(tasks):
        add_task(method, index)
    return method


@torch.no_grad()
def add_task(method, index):
    task = Task(index, range(2 * index, 2 * index + 2), {})
    method.add_task(task)
    method.double().begin_task(task, Work(IMAGES))


def some_batch():
    return Batch(5 * torch.randn(12, 3, 16, 16).double(), torch.zeros(12, dtype=torch.long))


def cosine(a, b):
    return a @ b / (a.norm() * b.norm())


def embedded(vit, image):
    return vit._pos_embed(vit.patch_embed(image[None]))[0]


def with_prefixes(vit, image, prefixes):
    """The feature, with attention written out head by head. `prefixes[block]` is (key rows, value rows).

    It may also be a function that makes them from the class token which enters the block.
    """
    tokens = embedded(vit, image)
    for index, block in enumerate(vit.blocks):
        queries, keys, values = block.attn.qkv(block.norm1(tokens)).chunk(3, dim=1)
        if index < len(prefixes):
            rows = prefixes[index](tokens[0]) if callable(prefixes[index]) else prefixes[index]
            keys, values = torch.cat([rows[0], keys]), torch.cat([rows[1], values])
        heads = zip(*(rows.split(8, dim=1) for rows in (queries, keys, values)), strict=True)
        tokens = tokens + block.attn.proj(torch.cat([(q @ k.T / 8**0.5).softmax(1) @ v for q, k, v in heads], dim=1))
        tokens = tokens + block.mlp(block.norm2(tokens))
    return vit.norm(tokens)[0]


def with_tokens(vit, image, prompts):
    """All outputs before the final norm. `prompts[block]` joins the sequence there, after the class token."""
    tokens = embedded(vit, image)
    for index, block in enumerate(vit.blocks):
        if index in prompts:
            tokens = torch.cat([tokens[:1], prompts[index], tokens[1:]])
        tokens = block(tokens[None])[0]
    return tokens
