# Sourced by the other scripts. It uses what is installed, and says what it is about to install.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PATH=$PWD/.venv/bin:$PWD/.tools/bin:$PATH:/usr/sbin:/sbin

say() { echo "stalldog: $*" >&2; }
has() { command -v "$1" >/dev/null; }

as_root() {
  if ((EUID == 0)); then "$@"; elif has sudo; then sudo "$@"; else return 1; fi
}

# install_packages APT DNF: the same things under each family's names.
install_packages() {
  if has apt-get; then
    say "installing with apt-get: $1"
    [[ ${apt_updated:-} ]] || as_root apt-get update -qq || return 1
    apt_updated=yes
    # shellcheck disable=SC2086
    as_root env DEBIAN_FRONTEND=noninteractive \
      apt-get install -qq -y --no-install-recommends $1 >/dev/null
  elif has dnf && [[ ${2:-} ]]; then
    say "installing with dnf: $2"
    # shellcheck disable=SC2086
    as_root dnf install -q -y $2
  else
    return 1
  fi
}

# need WHAT CHECK APT [DNF]: install it unless the command CHECK succeeds. Fails if it cannot.
need() {
  if eval "$2" || { install_packages "$3" "${4:-}" && eval "$2"; }; then return; fi
  say "$1 is missing, and could not be installed here (on Debian it is: $3)"
  return 1
}

# The system's own build comes first: it is optimised, and one compiled by pyenv usually is not.
find_python() {
  local name
  for name in ${PYTHON:-/usr/bin/python3 python3 python3.13 python3.12 python3.11}; do
    if "$name" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      python=$name
      return
    fi
  done
  return 1
}

has_postgres() {
  has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null ||
    compgen -G '/usr/pgsql-*/bin/initdb' >/dev/null
}

need_servers() {
  need "Redis 6.2 or later" 'has redis-server || has valkey-server' redis-server redis
  need "The Postgres server" has_postgres postgresql postgresql-server
}

# need_environment LOCK_FILE...: .venv, with the project and the packages that these files pin.
need_environment() {
  local lock stamp
  if ! .venv/bin/python -m pip --version &>/dev/null; then
    need "Python 3.11 or later, with venv" find_python "python3 python3-venv" python3
    say "creating .venv with $("$python" --version)"
    "$python" -m venv --clear .venv
  fi
  for lock; do
    stamp=.venv/$lock.installed
    [[ $(cat "$stamp" 2>/dev/null) != "$(cat "$lock" pyproject.toml)" ]] || continue
    say "installing into .venv: the project, and the packages in $lock"
    .venv/bin/python -m pip install --quiet --requirement "$lock" --editable . 2>.venv/pip.log ||
      { cat .venv/pip.log >&2; return 1; }
    cat "$lock" pyproject.toml >"$stamp"
  done
}

has_compose() { docker compose version &>/dev/null || docker-compose version 2>/dev/null | grep -q Compose; }

need_compose() {
  has_compose && return
  if has micromamba; then
    say "installing into .tools, from conda-forge: docker-compose"
    micromamba create --quiet --yes --prefix "$PWD/.tools/compose" --channel conda-forge docker-compose
    mkdir -p .tools/bin
    ln -sf ../compose/bin/docker-compose .tools/bin/
  else
    need "Docker Compose 2" has_compose docker-compose-v2 || need "Docker Compose 2" has_compose docker-compose
  fi
}

need_docker() {
  if ((EUID == 0)); then # Root can start a private engine, and build its images with no registry.
    need "Docker Engine" 'has dockerd' "docker.io iptables" &&
      need "iproute2" 'has ip' iproute2 &&
      need "BusyBox" 'has busybox' busybox-static
  fi && need_compose
}

# All that the tests need.
need_everything() {
  need_servers
  need "git" 'has git' git git
  need "OpenSSL" 'has openssl' openssl openssl
  need_docker || say "going on without it; the summary says whether the Docker tests could run"
  need "Python 3.11 or later, with venv" find_python "python3 python3-venv" python3
  need_environment requirements-dev.lock & # The longest step, so the others run beside it.
  for needs in scripts/needs/*.sh; do source "$needs"; done
  wait $!
  hash -r
}
