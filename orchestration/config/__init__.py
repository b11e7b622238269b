"""From a recipe and overrides to one checked configuration."""
