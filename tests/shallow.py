"""The tiny ViT with three of its six blocks, which halves its time. Only processes that import this have it."""

from timm.models import register_model, vision_transformer

_FEWER_BLOCKS = {
    "coda-prompt": {"method.blocks": 2},
    "dualprompt": {"method.general_blocks": 1, "method.expert_blocks": 1},
}


@register_model
def shallow_test_vit(pretrained=False, **arguments):
    return vision_transformer.test_vit(pretrained, depth=3, **arguments)


def shallow(method="cpg"):
    """The overrides that put a method on it."""
    return {"backbone.name": "shallow_test_vit"} | _FEWER_BLOCKS.get(method, {})
