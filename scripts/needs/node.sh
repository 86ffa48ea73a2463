# Node, Bun, BullMQ for JavaScript and the TypeScript checker.
has_node() { has npm && node -e 'process.exit(+(parseInt(process.versions.node) < 20))' 2>/dev/null; }

if ! has_node && has micromamba; then # Debian 12's own is too old.
  say "installing into .tools, from conda-forge: nodejs"
  micromamba create --quiet --yes --prefix "$PWD/.tools/node" --channel conda-forge nodejs
  mkdir -p .tools/bin
  ln -sf ../node/bin/{node,npm} .tools/bin/
  hash -r
fi
need "Node.js 20 or later" has_node "nodejs npm" "nodejs npm"
if ! cmp -s tests/node/package-lock.json tests/node/node_modules/.installed; then
  say "installing into tests/node/node_modules: the packages in its package.json"
  npm ci --prefix tests/node --no-audit --no-fund --loglevel error
  cp tests/node/package-lock.json tests/node/node_modules/.installed
fi
