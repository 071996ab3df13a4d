# Copy to .github/workflows/, and set the three marked values.
# The pull request and its base are measured in turns on one machine, since runners differ more than commits do.
name: Load test
on: pull_request
permissions:
  contents: read

env:
  LOADGEN: git+https://github.com/OWNER/mcp-loadgen@COMMIT # Set: a git URL or a path.
  SERVER: loadgen serve --port 8000 # Set: starts your server, from the root of its checkout.
  PLAN: new/examples/ci/plan.yaml # Set: your plan, under new/.
  URL: http://127.0.0.1:8000/mcp
  ROUNDS: 3
  DURATION: 20s

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
        with: {path: new, persist-credentials: false}
      - uses: actions/checkout@v7
        with: {path: base, persist-credentials: false, ref: "${{ github.event.pull_request.base.sha }}"}
      - uses: actions/setup-python@v7
        with: {python-version: "3.15"}
      - name: Install
        run: pip install "$LOADGEN"
      - name: Measure
        run: |
          measure() (
            (cd "$1" && exec bash -c "exec $SERVER") &
            trap 'kill $!; wait' EXIT
            curl --silent --output /dev/null --head --max-time 5 --retry 60 --retry-delay 1 --retry-connrefused "$URL"
            # Exit 1 is a missed objective, which is still a measurement.
            loadgen run "$PLAN" -H "$URL" -t "$DURATION" --mcp-out "runs/$1/$2" || [ $? = 1 ]
          )
          for round in $(seq "$ROUNDS"); do
            measure base "$round"
            measure new "$round"
          done
      - name: Compare
        run: loadgen compare runs/base runs/new --markdown "$GITHUB_STEP_SUMMARY" --html runs/comparison.html
      - uses: actions/upload-artifact@v7
        if: always()
        with: {name: load-test, path: runs}
