#!/usr/bin/env bash
# Installs what the tests and the demo need into .tools/, and does nothing once it is there.
#
#   setup.sh             the control plane, the newest Ansible, the other programs and the linters
#   setup.sh 2.17.6 ...  also these releases of ansible-core, as .tools/core-VERSION
set -euo pipefail
cd "$(dirname "$0")/../../.."
tools=$PWD/.tools
conda=$(command -v micromamba || command -v mamba || command -v conda || true)

say() { echo "setup: $*" >&2; }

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

mkdir -p "$tools"
if [ -n "$conda" ]; then
  once "$tools/env" from_conda_forge python=3.12 ansible=13.4.0 kubernetes-server=1.34.3 kubernetes-client=1.34.3 \
    etcd=3.4.16 kubernetes-helm=4.2.0 openssh=10.5p1 jq=1.8.2 golangci-lint=2.12.2 ruff=0.16.9 mypy=1.20.0
else
  once "$tools/env" without_conda
fi

site_packages() { "$1/bin/python3" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
for version in "$@"; do
  python=3.12
  [[ $version == 2.15.* ]] && python=3.11
  if [ -n "$conda" ]; then
    once "$tools/core-$version" from_conda_forge python=$python "ansible-core=$version"
  else
    once "$tools/core-$version" from_pip "ansible-core==$version"
  fi
  # An older core borrows the collections of the newest Ansible.
  ln -sfn "$(site_packages "$tools/env")/ansible_collections" "$(site_packages "$tools/core-$version")/ansible_collections"
done
