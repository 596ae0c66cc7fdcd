# A template that is differentially private for each person. It needs a few hundred people.
# docs/settings.md lists every key. `make jobs` renders jobs/ from these files.
method: fedmedian
cohort: default
secure: true
epsilon: 2
delta: 1.0e-5
