"""Methods that learn on the frozen backbone's features."""
