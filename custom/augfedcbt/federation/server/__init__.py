"""What runs at the server: asking sites, and summing over them."""
