"""What every study runs on: messages, a site's door, the server's sums, and the one driver."""
