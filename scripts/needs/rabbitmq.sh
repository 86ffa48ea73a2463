# RabbitMQ, as programs only: the tests start their own server, on loopback.

# Debian's package would start a service, so it is only unpacked. Erlang's own start none.
unpack_debian_rabbitmq() {
  has apt-get || return 1
  local erlang
  as_root apt-get update -qq || return 1
  erlang=$(apt-cache depends rabbitmq-server | awk '$1 ~ /Depends/ && $2 ~ /^erlang-/ && $2 !~ /hipe/ { print $2 }')
  install_packages "$(xargs <<<"$erlang")" || return 1
  say "unpacking into .tools, from Debian: rabbitmq-server"
  mkdir -p .tools/rabbitmq
  (
    cd .tools/rabbitmq && apt-get download -qq rabbitmq-server 2>/dev/null &&
      dpkg-deb --extract rabbitmq-server_*.deb . && rm rabbitmq-server_*.deb &&
      ln -sfn usr/lib/rabbitmq/lib/rabbitmq_server-*/sbin bin
  )
}

need_rabbitmq() {
  [[ -x .tools/rabbitmq/bin/rabbitmq-server ]] && return
  if has micromamba; then
    say "installing into .tools, from conda-forge: rabbitmq-server"
    micromamba create --quiet --yes --prefix "$PWD/.tools/rabbitmq" --channel conda-forge \
      'rabbitmq-server=4.2' && return
    rm -rf .tools/rabbitmq
  fi
  unpack_debian_rabbitmq ||
    { say "RabbitMQ is missing: make .tools/rabbitmq/bin a link to its sbin folder"; return 1; }
}

need_rabbitmq
