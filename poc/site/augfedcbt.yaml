# An example of a kit's local/augfedcbt.yaml, which `augfedcbt site init` writes.
# Relative paths start from local/.
cohorts:
  controls-rh: ../cohorts/controls-rh.npz
  autism-rh: ../cohorts/autism-rh.npz
policy:
  min_subjects: 10
  # Without mean_networks and median_sums, this site refuses augfedcbt-plus and fedmedian.
  allow: [statistics, weights, template, baseline, metrics, scores]
threads: 4
runs_dir: ../augfedcbt_runs
