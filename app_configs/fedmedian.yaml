# The exact geometric median of all training networks; no learned model.
# docs/settings.md lists every key. `make jobs` renders jobs/ from these files.
method: fedmedian
cohort: default
seed: 0
test_fraction: 0.2
rounds: 200
tolerance: 1.0e-8
