steps:
  - label: test
    command: |
      status=0
      hangwatch run -- pytest -n 4 || status=$$?
      for incident in hangwatch-incidents/*.json; do
        [ -e "$$incident" ] || continue
        hangwatch show --format markdown "$$incident" |
          buildkite-agent annotate --style error --context "$$(basename "$$incident")"
      done
      exit "$$status"
    artifact_paths: hangwatch-incidents/*
