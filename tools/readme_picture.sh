#!/usr/bin/env bash
# Writes docs/images/incident.png from a run of the demo. It needs chromium, and `make demo`'s .venv.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Namespaces of its own keep this machine's name and pids out of the picture.
status=0
unshare --map-root-user --uts --pid --fork --mount-proc sh -c 'hostname runner-1 && "$@"' - \
    .venv/bin/hangwatch run --stall-timeout 5 --incident-dir "$scratch/incidents" -- \
    .venv/bin/python examples/two_rank_hang.py || status=$?
if ((status != 124)); then
    echo "$0: the demo returned $status, so no hang was caught" >&2
    exit 1
fi

# The page is cut after the wait-for graph, since what follows has this machine's paths.
.venv/bin/hangwatch show --format html "$scratch"/incidents/*.json >"$scratch/whole.html"
sed '/<\/svg>/q' "$scratch/whole.html" >"$scratch/page.html"

# As root, chromium starts only without its sandbox.
flags=(--headless --disable-gpu --disable-background-networking --hide-scrollbars)
((EUID)) || flags+=(--no-sandbox)
chromium "${flags[@]}" --log-level=3 --user-data-dir="$scratch/profile" --window-size=1100,990 \
    --screenshot=docs/images/incident.png "file://$scratch/page.html"
