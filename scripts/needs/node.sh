# Node, Bun and BullMQ for JavaScript.
need "Node.js" 'has node && has npm' "nodejs npm" "nodejs npm"
if ! cmp -s tests/node/package-lock.json tests/node/node_modules/.installed; then
  say "installing into tests/node/node_modules: the packages in its package.json"
  npm ci --prefix tests/node --no-audit --no-fund --loglevel error
  cp tests/node/package-lock.json tests/node/node_modules/.installed
fi
