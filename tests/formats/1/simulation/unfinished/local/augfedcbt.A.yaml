{
  "cohorts": {
    "default": "/tmp/study/simulation/unfinished/A.cohort.npz"
  },
  "runs_dir": "/tmp/study/simulation/unfinished/site_files/A"
}
