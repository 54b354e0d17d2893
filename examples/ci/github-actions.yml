name: tests
on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: [self-hosted, linux]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      # Install your project here, with hangwatch among its test dependencies.
      - run: hangwatch run -- pytest -n 4
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: hangwatch-incidents-${{ github.job }}-${{ strategy.job-index }}-${{ github.run_attempt }}
          path: hangwatch-incidents
          if-no-files-found: ignore
