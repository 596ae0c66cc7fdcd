# Do the groups differ? Change term and covariates to the columns of your participants tables.
# docs/settings.md lists every key. `make jobs` renders jobs/ from these files.
analysis: contrast
cohort: default
term: group
covariates: [age, sex]
