"""Methods that learn prompts or prefixes for a frozen backbone."""
