# From the root of the repository: docker build -f examples/website/Dockerfile -t website-operator:dev .
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /website ./examples/website

FROM python:3.12-slim
RUN pip install --no-cache-dir ansible-core==2.20.3 kubernetes==35.0.0 jsonpatch==1.33 \
 && ansible-galaxy collection install kubernetes.core:6.3.0 -p /usr/share/ansible/collections \
 && python -m compileall -q /usr/share/ansible/collections/ansible_collections/kubernetes/core/plugins \
 && useradd --uid 1001 --home-dir /tmp website
COPY --from=build /website /usr/local/bin/website
USER 1001
ENV HOME=/tmp ANSIBLE_GATHERING=explicit
ENTRYPOINT ["website"]
