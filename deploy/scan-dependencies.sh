#!/bin/sh
# For a plugin's CI: fails if a dependency has a known vulnerability rated high or critical.
# Run it with the Python environment that the plugin is installed in first on PATH. Needs Trivy.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Trivy reads only pinned versions, and a requirements.txt seldom lists indirect dependencies.
python -m pip list --format=freeze > "$scratch/requirements.txt"
trivy fs --scanners vuln --severity HIGH,CRITICAL --exit-code 1 "$scratch"
