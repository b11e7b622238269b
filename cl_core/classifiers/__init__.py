"""What labels a feature in place of a method's own heads, and how sure it is."""
