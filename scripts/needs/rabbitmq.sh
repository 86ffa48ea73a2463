# RabbitMQ, as programs only: the tests start their own server, on loopback.

# Debian's packages of it and of Erlang would each start a service, so they are only unpacked.
unpack_debian_rabbitmq() (
  has apt-get && as_root apt-get update -qq || exit 1
  say "unpacking into .tools, from Debian: rabbitmq-server and Erlang"
  mkdir -p .tools/rabbitmq/bin && cd .tools/rabbitmq || exit 1
  weak=(--no-recommends --no-suggests --no-conflicts --no-breaks --no-replaces --no-enhances)
  mapfile -t erlang < <(apt-cache depends --recurse "${weak[@]}" rabbitmq-server | grep '^erlang-' | grep -v hipe)
  apt-get download -qq -o APT::Sandbox::User=root rabbitmq-server "${erlang[@]}" || exit 1
  for package in *.deb; do dpkg-deb --extract "$package" . && rm "$package" || exit 1; done
  sed -i "s|/usr/lib/erlang|$PWD&|" usr/lib/erlang/bin/erl &&
    ln -sf "$PWD"/usr/lib/erlang/bin/{epmd,erl,escript} "$PWD"/usr/lib/rabbitmq/lib/*/sbin/* bin
)

need_rabbitmq() {
  [[ -x .tools/rabbitmq/bin/rabbitmq-server ]] && return
  if has micromamba; then
    say "installing into .tools, from conda-forge: rabbitmq-server"
    micromamba create --quiet --yes --prefix "$PWD/.tools/rabbitmq" --channel conda-forge \
      'rabbitmq-server=4.2' && return
    rm -rf .tools/rabbitmq
  fi
  unpack_debian_rabbitmq ||
    { say "RabbitMQ is missing: link its programs and Erlang's into .tools/rabbitmq/bin"; return 1; }
}

need_rabbitmq
