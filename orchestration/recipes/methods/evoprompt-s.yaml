description: EvoPrompt with one prompt token a block in place of five
title: EvoPrompt-S
extends: evoprompt
settings:
  method: {name: evoprompt-s}
  inferred:  # from the paper's parameter count
    method: {length: 1}
