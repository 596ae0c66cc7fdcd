# The most central learned templates: region embeddings and guided augmentation.
# docs/settings.md lists every key. `make jobs` renders jobs/ from these files.
method: augfedcbt-plus
cohort: default
seed: 0
test_fraction: 0.2
rounds: 40
local_steps: 16
