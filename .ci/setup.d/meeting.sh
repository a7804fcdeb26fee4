apt_install espeak-ng espeak-ng
# transformers needs an older tokenizers than search does, and has an environment of its own.
grep -v '^tokenizers==' requirements/pins.txt >"$TOOLS/meeting-pins.txt"
venv_install meeting -c "$TOOLS/meeting-pins.txt" -r examples/meeting/requirements.txt
# The environment may be older than this checkout, so bring its libraries up to date. Cordis
# itself is taken out again: the tests put their own checkout on PYTHONPATH.
"$TOOLS/meeting/bin/pip" install -q -c "$TOOLS/meeting-pins.txt" -r examples/meeting/requirements.txt .
"$TOOLS/meeting/bin/pip" uninstall -q -y cordis-harness
