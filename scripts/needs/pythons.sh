# Other people's environments, for the agent to live in: .tools/app-VERSION.

# Prints the path of that Python, which it gets from conda-forge if the machine has none.
find_version() {
  local path
  for path in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python ".tools/python-$1/bin/python"; do
    "$path" -c 'import ensurepip, sys; print(sys.executable)' 2>/dev/null && return
  done
  if has micromamba; then
    say "installing into .tools, from conda-forge: Python $1"
    micromamba create --quiet --yes --prefix "$PWD/.tools/python-$1" --channel conda-forge "python=$1" >&2
    echo "$PWD/.tools/python-$1/bin/python"
  else
    say "installing into .tools, with uv: Python $1"
    find_python && "$python" -m venv .tools/uv && .tools/uv/bin/pip install --quiet uv >&2
    export UV_PYTHON_INSTALL_DIR=$PWD/.tools/uv/pythons PATH=$PWD/.tools/uv/bin:$PATH
    uv python install --quiet --no-bin "$1" >&2 && uv python find --managed-python "$1"
  fi
}

# need_app VERSION LOCK_FILE
need_app() {
  local home=.tools/app-$1 python
  cmp -s "$2" "$home/installed.lock" && return
  python=$(find_version "$1") || { say "Python $1 is missing: put python$1 on the PATH"; return 1; }
  say "installing into $home: the packages in $2"
  "$python" -m venv --clear "$home"
  "$home/bin/python" -m pip install --quiet --no-compile --only-binary :all: --requirement "$2" 2>"$home/pip.log" ||
    { cat "$home/pip.log" >&2; return 1; }
  echo "$PWD/worker/agent" >"$home/lib/python$1/site-packages/agent.pth"
  cp "$2" "$home/installed.lock"
}

need_app 3.9 tests/agent/oldest.lock
need_app 3.15 tests/agent/newest.lock
