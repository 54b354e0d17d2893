steps:
  # Publishing fails on a folder that does not exist.
  - script: mkdir -p hangwatch-incidents && hangwatch run -- pytest -n 4
  - publish: hangwatch-incidents
    artifact: hangwatch-incidents-$(System.JobId)-$(System.JobAttempt)
    condition: always()
