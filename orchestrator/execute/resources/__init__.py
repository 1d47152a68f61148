"""What passes run on. Each resource is opened when first needed, and closed with its scope."""
