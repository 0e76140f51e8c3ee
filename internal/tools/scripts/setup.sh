#!/usr/bin/env bash
# Installs what the tests and the demo need into .tools/, and does nothing once it is there.
#
#   setup.sh             the control plane, the newest Ansible, the other programs and the linters
#   setup.sh 2.17.6 ...  also these releases of ansible-core, as .tools/core-VERSION
#
# conda-forge has no beta of ansible-core, so one such as 2.22.0b2 comes from Debian testing, through the mirror
# that this machine uses. CORE_DEB=/path/to/ansible-core.deb gives that package instead.
set -euo pipefail
cd "$(dirname "$0")/../../.."
mkdir -p .tools
tools=$(cd .tools && pwd -P) # an environment records its own path, which must outlive any link to it
conda=$(command -v micromamba || command -v mamba || command -v conda || true)

say() { echo "setup: $*" >&2; }
site_packages() { "$1/bin/python3" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

# once FOLDER FUNCTION ARGS: calls the function unless the folder was made by the same call.
once() {
  local folder=$1 recipe
  shift
  recipe="$* $(declare -f "$1")"
  [ "$(cat "$folder/.recipe" 2>/dev/null)" = "$recipe" ] && return
  say "installing $folder; this takes a few minutes, once"
  rm -rf "$folder"
  "$1" "$folder" "${@:2}"
  printf '%s' "$recipe" >"$folder/.recipe"
}

from_conda_forge() {
  "$conda" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
    python-kubernetes=35.0.0 jsonpatch=1.33 jmespath=1.1.0 "${@:2}" >&2
}

# download_from_debian FOLDER VERSION: leaves the machine's own lists of packages as they are.
download_from_debian() {
  local mirror apt
  # shellcheck disable=SC2016 # the format is apt's
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 2>/dev/null | sort -u | head -n 1) || true
  [ -n "$mirror" ] ||
    { say "apt knows no Debian mirror: run apt-get update, or set CORE_DEB to Debian's package of ansible-core $2"; exit 1; }
  mkdir -p "$1/lists/partial"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror testing main" >"$1/sources.list"
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$1/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$1/lists"
    -o "Dir::Cache=$1" -o Acquire::Languages=none)
  "${apt[@]}" update >&2
  (cd "$1" && "${apt[@]}" download ansible-core >&2)
}

from_debian() {
  local unpacked=$1/debian script
  from_conda_forge "$1" python=3.13 jinja2 pyyaml cryptography packaging 'resolvelib<2'
  [ -n "${CORE_DEB:-}" ] || download_from_debian "$unpacked" "$2"
  dpkg-deb --extract "${CORE_DEB:-$(echo "$unpacked"/*.deb)}" "$unpacked"
  [ -d "$unpacked/usr/lib/python3/dist-packages/ansible_core-$2.dist-info" ] ||
    { say "Debian's package is not ansible-core $2: name its release in the Makefile, or set CORE_DEB"; exit 1; }
  mv "$unpacked"/usr/lib/python3/dist-packages/* "$(site_packages "$1")"
  for script in "$unpacked"/usr/bin/*; do
    sed "1s|.*|#!$1/bin/python3|" "$script" >"$1/bin/${script##*/}"
    chmod +x "$1/bin/${script##*/}"
  done
  "$1/bin/python3" -m compileall -q "$(site_packages "$1")/ansible"
  rm -r "$unpacked"
}

from_pip() {
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet kubernetes==35.0.0 jsonpatch==1.33 jmespath==1.1.0 "${@:2}"
}

without_conda() {
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 12))' ||
    { say "Ansible 13 needs Python 3.12 or later as python3: install that, or micromamba"; exit 1; }
  from_pip "$1" ansible==13.4.0 ruff==0.16.9 mypy==1.20.0
  export GOBIN=$1/bin
  go install sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3
  go install helm.sh/helm/v4/cmd/helm@v4.2.0
  go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
  # set -e sees the failure of a $(...) only in an assignment.
  control_plane=$("$GOBIN/setup-envtest" use 1.34 --bin-dir "$1/envtest" -p path)
  ln -s "$control_plane"/* "$GOBIN"
  # setup-envtest has no kube-controller-manager, and the Kubernetes project publishes it for Linux only.
  if [ "$(go env GOOS)" = linux ]; then
    curl --fail --silent --show-error --location --output "$GOBIN/kube-controller-manager" \
      "https://dl.k8s.io/v1.34.3/bin/linux/$(go env GOARCH)/kube-controller-manager" ||
      { say "kube-controller-manager could not be downloaded: run this again, or install micromamba"; exit 1; }
    chmod +x "$GOBIN/kube-controller-manager"
  else
    say "no kube-controller-manager: the demo and the tests will stop at that"
  fi
  for program in jq sshd; do
    PATH=$PATH:/usr/sbin command -v $program >/dev/null || say "$program is missing, and its test will fail: install it with your package manager"
  done
}

if [ -n "$conda" ]; then
  once "$tools/env" from_conda_forge python=3.12 ansible=13.4.0 kubernetes-server=1.34.3 kubernetes-client=1.34.3 \
    etcd=3.4.16 kubernetes-helm=4.2.0 openssh=10.5p1 jq=1.8.2 golangci-lint=2.12.2 ruff=0.16.9 mypy=1.20.0
else
  once "$tools/env" without_conda
fi

for version in "$@"; do
  python=3.12
  [[ $version == 2.15.* ]] && python=3.11
  if [ -n "$conda" ] && [[ $version == *b* ]]; then
    once "$tools/core-$version" from_debian "$version"
  elif [ -n "$conda" ]; then
    once "$tools/core-$version" from_conda_forge python=$python "ansible-core=$version"
  else
    once "$tools/core-$version" from_pip "ansible-core==$version"
  fi
  # Each borrows the collections of the Ansible in .tools/env.
  ln -sfn "$(site_packages "$tools/env")/ansible_collections" "$(site_packages "$tools/core-$version")/ansible_collections"
done
