"""Parts that several methods use. None is a method itself."""
