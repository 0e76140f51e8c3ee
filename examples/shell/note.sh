#!/bin/sh
# Keeps a Note's text in a ConfigMap. The request is on standard input, and the result goes to descriptor 3.
set -eu
request=$(cat)
if printf '%s' "$request" | jq -e '.object.spec.text == ""' >/dev/null; then
  echo '{"type": "result", "terminal": true, "error": "spec.text is empty: write something"}' >&3
  exit 1
fi
printf '%s' "$request" | jq '.object | {apiVersion: "v1", kind: "ConfigMap", metadata: {name: .metadata.name}, data: {text: .spec.text}}' |
  kubectl apply --server-side --force-conflicts -f -
printf '%s' "$request" | jq -c '{type: "result", status: {characters: (.object.spec.text | length)}}' >&3
