"""What passes run on."""
