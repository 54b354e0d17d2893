test:
  script:
    - hangwatch run -- pytest -n 4
  artifacts:
    when: always
    paths:
      - hangwatch-incidents/
