# A GitHub Actions job for a project of your own. Copy it to .github/workflows/failover.yml.
# UNTESTED on GitHub's runners: only its syntax has been checked, with actionlint.
name: failover
on: [push, pull_request]
jobs:
  failover:
    # Ubuntu 22.04 has Python 3.10 and RabbitMQ 3.9, which are too old.
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    env:
      # What pip should install: a wheel in your repository, or git+URL of brokerlab's.
      BROKERLAB: ./vendor/brokerlab-0.2.0-py3-none-any.whl
    steps:
      - uses: actions/checkout@v4
      - name: Install
        run: |
          python3 -m venv .venv
          .venv/bin/pip install "$BROKERLAB" pytest
          sudo .venv/bin/brokerlab setup
      - name: Run a scenario
        run: sudo env "PATH=$PWD/.venv/bin:$PATH" brokerlab run shop.yaml --out runs/shop --junit shop.xml
      - name: Run the tests that use the fixture
        run: .venv/bin/pytest
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: failover
          path: |
            runs
            shop.xml
