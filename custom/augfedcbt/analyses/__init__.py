"""One module for each value of the `analysis` setting. Each defines `ANALYSIS`."""
