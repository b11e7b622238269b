"""Small ViTs and their inputs."""

import torch


def scrambled(model):
    """Fresh layer scales and biases are near zero, and would hide a mistake."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)
    return model.eval()


def images(size):
    return torch.randn(3, 3, size, size, generator=torch.Generator().manual_seed(1))
