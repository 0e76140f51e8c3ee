#!/bin/sh
# Each part has a planted fault if spec.planted is true, and is sound otherwise.
set -eu
request=$(cat)
field() { printf %s "$request" | sed -n "s/.*[^:]\"$1\":\"*\([^\",}]*\).*/\1/p"; }
part=$(field part) planted=$(field planted) size=$(field size)

# put sends one object, by server-side apply.
put() { printf '%s\n' --- "{apiVersion: $1, kind: $2, metadata: {name: $3}, ${4-}}" | kubectl apply --server-side --validate=false -f -; }

if [ "${1-}" = cleanup ]; then
	[ "$part" != far ] || $planted || kubectl delete clusterrole far --ignore-not-found --wait=false
	exit
fi
case $part/$planted in
name/true) put v1 ConfigMap "Not Valid" ;;
name/false) put v1 ConfigMap first ;;
password/* | rescue/*)
	case $part/$planted in
	password/true) found= ;;
	rescue/true) found=$(kubectl get secret login -o name || true) ;;
	*) found=$(kubectl get secret login -o name --ignore-not-found) ;;
	esac
	[ -n "$found" ] || put v1 Secret login "stringData: {password: hunter$(od -An -N12 -tx1 /dev/urandom | tr -d ' ')}"
	;;
together/*)
	found=$(kubectl get configmap first -o name --ignore-not-found)
	[ -n "$found" ] || kubectl create configmap first
	if ! $planted || [ -z "$found" ]; then put v1 ConfigMap second; fi
	;;
restart/*)
	old=$(kubectl get configmap first -o 'jsonpath={.data.size}' --ignore-not-found)
	put v1 ConfigMap first "data: {size: s$size}"
	if $planted; then config=s0; else config=s$size; fi
	put apps/v1 Deployment web "spec: {selector: {matchLabels: {app: web}}, template: { \
		metadata: {labels: {app: web}, annotations: {config: $config}}, spec: {containers: [{name: web, image: web}]}}}"
	if $planted && [ "$old" != "s$size" ]; then kubectl delete pod -l app=web --wait=false; fi
	;;
key/true) put v1 ConfigMap first && kubectl patch configmap first -p "{\"data\": {\"key$size\": \"set\"}}" ;;
key/false) put v1 ConfigMap first "data: {key$size: set}" ;;
child/*)
	if [ "$size" = 1 ]; then put v1 ConfigMap second; else $planted || kubectl delete configmap second --ignore-not-found --wait=false; fi
	;;
far/*) put rbac.authorization.k8s.io/v1 ClusterRole far ;;
esac
