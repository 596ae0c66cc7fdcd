# The paper's method, with a server that can read only totals over three sites or more.
# docs/settings.md lists every key. `make jobs` renders jobs/ from these files.
method: augfedcbt
cohort: default
secure: true
