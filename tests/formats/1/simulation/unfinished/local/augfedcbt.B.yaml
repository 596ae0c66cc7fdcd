{
  "cohorts": {
    "default": "/tmp/study/simulation/unfinished/B.cohort.npz"
  },
  "runs_dir": "/tmp/study/simulation/unfinished/site_files/B"
}
