"""What runs at a site, behind its door: policy, split, files, ledger and noise."""
