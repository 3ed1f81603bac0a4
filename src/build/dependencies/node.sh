# shellcheck shell=sh
# Installs a project's Node packages, inside a sandbox. What goes into /tmp is dropped afterwards.

managers=/opt/cubby/node
export npm_config_cache=/tmp/npm npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false
# Their hosts are out of reach, and the whole install would fail.
export PUPPETEER_SKIP_DOWNLOAD=1 CYPRESS_INSTALL_BINARY=0 PLAYWRIGHT_SKIP_BROWSER_DOWNLOAD=1 ELECTRON_SKIP_BINARY_DOWNLOAD=1
# It would leave out what tests need.
unset NODE_ENV

# check_node FILE VERSION: only the major version must agree. A name such as lts/* fits any.
check_node() {
  wanted=${2#v}
  case $wanted in [0-9]*) ;; *) return 0 ;; esac
  found=$(node --version 2>/dev/null || echo none)
  case $found. in
    "v$wanted".*) ;;
    "v${wanted%%.*}".*) echo "$1 asks for Node $wanted; going on with $found." ;;
    *)
      echo "$1 asks for Node $wanted, and the sandbox has $found." \
        "Choose another --image, or bring that version with --tool." >&2
      return 1
      ;;
  esac
}

begin_node() {
  cd "/workspace$1" || return
  if ! prefix=$(node -p 'path.resolve(process.execPath, "../..")' 2>/dev/null); then
    echo "The image has no node. Choose one that has with --image, or bring yours with --tool." >&2
    return 1
  fi
  # Or node-gyp would fetch the headers.
  [ ! -f "$prefix/include/node/node.h" ] || export npm_config_nodedir="$prefix" npm_package_config_node_gyp_nodedir="$prefix"
}

# Projects call it from a script of their own, and those are not run.
end_node() {
  if [ -d patches ] && [ -x node_modules/.bin/patch-package ]; then node_modules/.bin/patch-package --error-on-fail; fi
}

# need_manager PROGRAM PACKAGE VERSION: one that is installed here stays on the sandbox's PATH.
need_manager() {
  case $(cd / && COREPACK_ENABLE_NETWORK=0 "$1" --version 2>/dev/null). in "$3".*) return ;; esac
  (cd / && npm install --global --prefix "$managers" "$2@$3")
  PATH=$managers/bin:$PATH
}

install_by_npm() {
  if [ -f package-lock.json ] || [ -f npm-shrinkwrap.json ]; then npm ci; else npm install; fi
}

install_by_pnpm() {
  need_manager pnpm pnpm "$1"
  set -- --store-dir=/tmp/pnpm --config.cache-dir=/tmp/pnpm-cache --config.package-import-method=copy
  if [ -f pnpm-lock.yaml ]; then pnpm install --frozen-lockfile "$@"; else pnpm install "$@"; fi
}

# Such a lock file has the whole URL of each package, at the registry of whoever wrote it.
point_yarn_lock_at() {
  scopes=$(sed -n 's/^\(@[^:]*\):registry=.*/\1/p' "${NPM_CONFIG_GLOBALCONFIG:-/dev/null}" | paste -s -d '|' -)
  sed -E -i "\#//[^/]+/(${scopes:-@})/#! s#^(  resolved \")https?://[^/]+/((@[^/]+/)?[^/]+/-/)#\\1${1%/}/\\2#" yarn.lock
}

install_by_yarn() {
  registry=${npm_config_registry-}
  case $1 in
    1 | 1.*)
      need_manager yarn yarn "$1"
      [ -z "$registry" ] || export YARN_REGISTRY="$registry"
      export YARN_CACHE_FOLDER=/tmp/yarn
      if [ ! -f yarn.lock ]; then
        yarn install --non-interactive
      else
        [ -z "$registry" ] || point_yarn_lock_at "$registry"
        yarn install --non-interactive --frozen-lockfile
      fi
      ;;
    *)
      need_manager yarn @yarnpkg/cli-dist "$1"
      [ -z "$registry" ] || export YARN_NPM_REGISTRY_SERVER="$registry" YARN_UNSAFE_HTTP_WHITELIST='*'
      export YARN_NODE_LINKER=node-modules YARN_GLOBAL_FOLDER=/tmp/yarn YARN_ENABLE_TELEMETRY=0
      if [ -f yarn.lock ]; then yarn install --immutable; else yarn install; fi
      ;;
  esac
}
