# Each site trains alone, and adds subjects from its own generator.
# docs/settings.md lists every key. `make jobs` renders jobs/ from these files.
method: augdgn
cohort: default
seed: 0
test_fraction: 0.2
rounds: 40
local_steps: 16
augment_at: 0.1
generator: linear
steering: 1.0
