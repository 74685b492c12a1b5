name: cqa-bot
on:
  schedule: [{cron: "17 * * * *"}]
  workflow_dispatch:
concurrency: cqa-bot # Two runs never overlap.
permissions: {}
jobs:
  ask:
    runs-on: ubuntu-latest
    permissions: {issues: write, discussions: write, pull-requests: read, contents: read}
    steps:
      - uses: OWNER/cqa@0000000000000000000000000000000000000000 # Your copy of cqa, and a commit of it.
        with:
          live: false # Read a run's log first, then make this true.
