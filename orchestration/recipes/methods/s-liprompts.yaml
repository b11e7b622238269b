description: "S-liPrompts: S-iPrompts in CLIP, with a text prompt per task (Wang et al., NeurIPS 2022)"
title: S-liPrompts
extends: s-iprompts
settings:
  method: {name: s-liprompts}
benchmarks:
  core50:
    train: {epochs: 20, batch_size: 128}
requires:
  backbone: {name: "open_clip:ViT-B-16-quickgelu.openai"}
