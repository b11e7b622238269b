description: CODA-Prompt with 20 components of 4 rows in place of 100 of 8
title: CODA-Prompt-S
extends: coda-prompt
settings:
  method: {name: coda-prompt-s}
  inferred:  # from its share of the backbone's parameters
    method: {components: 20, length: 4}
benchmarks:  # each task needs a component
  cifar100-50: {inferred: {method: {components: 50}}}
  imagenet-r-50: {inferred: {method: {components: 50}}}
  domainnet-50: {inferred: {method: {components: 50}}}
  imagenet-r-100: {inferred: {method: {components: 100}}}
  domainnet-100: {inferred: {method: {components: 100}}}
