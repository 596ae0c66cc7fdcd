"""Each step of each method, at a site and at the server, free of any transport."""
