# A normative model, fitted on each site's controls. Change covariates to your columns' names.
# docs/settings.md lists every key. `make jobs` renders jobs/ from these files.
analysis: norms
cohort: default
covariates: [age, sex]
