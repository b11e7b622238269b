description: "ER: fine-tuning with a memory of 2,000 images (Chaudhry et al., 2019)"
title: ER
extends: replay
settings:
  method: {name: er}
