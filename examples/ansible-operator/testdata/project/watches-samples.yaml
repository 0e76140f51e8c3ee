- version: v1
  group: test.playloop.io
  kind: Widget
  role: samples
  pruneChildren: true
