# For .gitlab-ci.yml, with an image or runner that has Encamp. It has not run on GitLab itself: see docs/ci.md.
variables:
  # `after_script` may get a new container, in which only the project's folder is the same.
  # Under .git, the keys stay out of artifacts and synced folders.
  ENCAMP_HOME: $CI_PROJECT_DIR/.git/encamp
  ENCAMP_ENV: gitlab-$CI_JOB_ID

test:
  rules:
    - if: $CI_PIPELINE_SOURCE != "schedule"
  timeout: 1h
  variables:
    RUNNER_SCRIPT_TIMEOUT: 50m # the job's own time-out would leave no time for `after_script`
    AFTER_SCRIPT_IGNORE_ERRORS: "false"
  script:
    - encamp up -e "$ENCAMP_ENV" --ttl 4h --json >encamp-status.json
    - output() { python3 -c 'import json, sys; print(json.load(sys.stdin)["files"][sys.argv[1]])' "$1" <encamp-status.json; }
    - export ENCAMP_INVENTORY=$(output ansible) ENCAMP_SSH_CONFIG=$(output ssh-config)
    - encamp exec -e "$ENCAMP_ENV" all -- uname -a # your tests
  after_script:
    - timeout 90 encamp collect -e "$ENCAMP_ENV" encamp-artifacts || true
    - encamp down -e "$ENCAMP_ENV"
  artifacts:
    when: always
    paths: [encamp-artifacts]

# Takes what a lost runner has left, once its ttl is over. Give the project a pipeline schedule.
gc:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - encamp gc --yes
