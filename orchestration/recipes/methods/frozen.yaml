description: The frozen backbone, read at three blocks, with jittered copies in a Gaussian classifier; nothing trains
published: []
settings:  # chosen on validation images
  method: {name: nearest-mean}
  classifier: gaussian
  readout: {blocks: 3, copies: 3}
  gaussian: {cosine: true, centring: 1, shrinkage: 0.15}
