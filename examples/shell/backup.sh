#!/bin/sh
# Copies the ConfigMap of a Note. It needs no guard against a later run, which would copy a later text.
set -eu
request=$(cat)
name=$(printf '%s' "$request" | jq -r .object.metadata.name)
note=$(printf '%s' "$request" | jq -r .object.spec.note)
source=$(kubectl get configmap -o json -- "$note")
printf '%s' "$source" | jq --arg name "backup-$name" '{apiVersion, kind, metadata: {name: $name}, data}' |
  kubectl apply --server-side --force-conflicts -f -
