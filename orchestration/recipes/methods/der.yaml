description: "DER++: replay of kept images and of their logits (Buzzega et al., NeurIPS 2020)"
title: DER++
extends: replay
settings:
  method: {name: der}
