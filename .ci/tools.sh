# Helpers for the scripts in setup.d. Each does nothing if its program is already there.
export TOOLS="${TOOLS:-$PWD/.tools}"
mkdir -p "$TOOLS"
export PATH="$PATH:/usr/sbin"

# apt_install PROGRAM PACKAGE...
apt_install() {
  command -v "$1" >/dev/null && return
  [ -n "${apt_updated:-}" ] || { apt-get update -qq; apt_updated=1; }
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${@:2}" >/dev/null
}

# conda_install NAME PACKAGE...: into $TOOLS/NAME, whose programs come first on PATH
conda_install() {
  [ -d "$TOOLS/$1/bin" ] || micromamba create -q -y -p "$TOOLS/$1" -c conda-forge "${@:2}"
  export PATH="$TOOLS/$1/bin:$PATH"
}

# npm_install NAME PACKAGE...: likewise
npm_install() {
  conda_install node nodejs=22
  [ -d "$TOOLS/$1/node_modules/.bin" ] ||
    npm install --silent --prefix "$TOOLS/$1" --ignore-scripts --no-audit --no-fund "${@:2}"
  export PATH="$TOOLS/$1/node_modules/.bin:$PATH"
}

# venv_install NAME PIP-ARGUMENT...: a Python of its own, at $TOOLS/NAME/bin/python
venv_install() {
  [ -e "$TOOLS/$1/.installed" ] && return
  python3 -m venv "$TOOLS/$1"
  "$TOOLS/$1/bin/pip" install -q "${@:2}"
  touch "$TOOLS/$1/.installed"
}
