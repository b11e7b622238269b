"""CLIP-CPG and its baseline: CPG in the image tower of CLIP, with class names in place of linear heads."""
