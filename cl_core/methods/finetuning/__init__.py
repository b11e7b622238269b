"""Methods that train the backbone's own weights."""
