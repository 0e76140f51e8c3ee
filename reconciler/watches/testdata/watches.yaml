- group: web.example.com
  version: v1
  kind: Site
  role: site
  finalizer:
    name: web.example.com/cleanup
    vars: {state: absent}
