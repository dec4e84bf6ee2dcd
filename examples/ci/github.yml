# For .github/workflows/. It has not run on GitHub itself: see docs/ci.md.
name: Test
on:
  push:
  schedule:
    - cron: "17 * * * *"

jobs:
  test:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with: {submodules: true} # Encamp's repository, at tools/encamp
      - run: pipx install ./tools/encamp
      - uses: ./tools/encamp
        with:
          file: encamp.yaml
      - run: encamp exec all -- uname -a
      # The action's own post step comes after every upload.
      - if: always()
        run: encamp collect encamp-artifacts
      - if: always()
        uses: actions/upload-artifact@v5
        with: {name: machines, path: encamp-artifacts}

  # Takes what a lost runner has left, once its ttl is over.
  gc:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with: {submodules: true}
      - run: pipx install ./tools/encamp
      - run: encamp gc --yes
