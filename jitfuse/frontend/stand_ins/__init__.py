"""What traced code holds in place of arrays, numbers and other objects."""
