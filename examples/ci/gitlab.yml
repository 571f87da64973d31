# For .gitlab-ci.yml, with an image that has ncclwatch installed.
gpu-tests:
  timeout: 1h
  variables:
    NCCLWATCH_DIR: $CI_PROJECT_DIR/traces
  script:
    - ncclwatch run --timeout 60s --limit 55m --kill world -- pytest tests/distributed
  after_script:
    - ncclwatch collect || true
    - ncclwatch report --format junit -o ncclwatch.xml ncclwatch-bundle.tar.gz || true
    - ncclwatch report --format html -o ncclwatch.html ncclwatch-bundle.tar.gz || true
  artifacts:
    when: always
    paths: [ncclwatch-bundle.tar.gz, ncclwatch.html]
    reports:
      junit: ncclwatch.xml
