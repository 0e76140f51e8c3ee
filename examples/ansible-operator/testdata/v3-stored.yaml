# Format version 3: what is stored besides version 1, with pruneChildren. Every later release must take these over.
# UID, NS and HASH are as in version 2. BINDING and LINEAGE are the last eight digits, in base 36, of the first eight bytes
# of the SHA-256 of these words, with a zero byte between them. BINDING: the owner's UID and the child's. LINEAGE: the
# owner's kind with its group, NS/NAME, the controller's name, the resource with its group, the namespace and the name.
apiVersion: test.playloop.io/v1
kind: Widget
metadata:
  name: NAME
  annotations: {playloop.io/children: "ConfigMap,ConfigMap/default"}
  finalizers: [playloop.io/children]
spec: {size: 1}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: extra
  labels: {playloop.io/owner: UID, playloop.io/history: rBINDINGLINEAGE}
  annotations: {playloop.io/mark: "HASH:playloop-owner", playloop.io/origin: "1:widget-v1-controller"}
  ownerReferences:
    - {apiVersion: test.playloop.io/v1, kind: Widget, name: NAME, uid: UID}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: NS
  labels: {playloop.io/owner: UID, playloop.io/history: rBINDINGLINEAGE}
  annotations:
    playloop.io/mark: "HASH:playloop-owner"
    playloop.io/origin: "1:widget-v1-controller"
    operator-sdk/primary-resource: NS/NAME
    operator-sdk/primary-resource-type: Widget.test.playloop.io
---
# A child that another object's run has made, and that the object uses too. The label is there only with pruning.
apiVersion: v1
kind: ConfigMap
metadata:
  name: main
  labels: {users.playloop.io/UID: rBINDINGLINEAGE}
  annotations: {users.playloop.io/UID: test.playloop.io/v1 Widget NS/NAME holds}
  ownerReferences:
    - {apiVersion: test.playloop.io/v1, kind: Widget, name: NAME, uid: UID}
