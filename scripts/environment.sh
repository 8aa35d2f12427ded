# Sourced by the other scripts. `use_environment EXTRA` installs p2pgrid with that extra into
# .venv, unless it is there and up to date, and puts it on PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_environment() {
  local venv="$root/.venv" python="${PYTHON:-python3}"
  local stamp="$venv/installed-$1" wanted
  wanted="$root $(cksum < "$root/pyproject.toml")"
  if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
      echo "error: p2pgrid needs Python 3.11 or later. Name one with PYTHON=python3.11" >&2
      exit 1
    fi
    echo "Setting up $venv" >&2
    "$python" -m venv "$venv" >&2
    "$venv/bin/python" -m pip install --quiet --editable "$root[$1]" >&2
    echo "$wanted" > "$stamp"
  fi
  export PATH="$venv/bin:$PATH"
}
