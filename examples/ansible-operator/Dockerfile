# A base image for projects that were built FROM ansible-operator's. It keeps the paths that they call.
# From the root of the repository: docker build -f examples/ansible-operator/Dockerfile -t playloop-ansible-operator .
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
# The version comes from .git. Without a clone, as in a worktree or an archive, add --build-arg VERSION=v1.2.3.
ARG VERSION
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-X main.givenVersion=${VERSION}" -o /ansible-operator ./examples/ansible-operator

FROM python:3.12-slim
# The last release before 2.19 that Playloop is tested on. Templating changed then, and many roles fail on that.
ARG ANSIBLE_CORE=2.17.6
RUN apt-get update && apt-get install --yes --no-install-recommends bash curl tini && rm -rf /var/lib/apt/lists/* \
 && ln -s /usr/bin/tini /tini \
 && pip install --no-cache-dir "ansible-core==${ANSIBLE_CORE}" kubernetes==35.0.0 jsonpatch==1.33 jmespath==1.1.0 \
 && mkdir -p /etc/ansible /opt/ansible/.ansible/tmp \
 && printf '[defaults]\nroles_path = /opt/ansible/roles\n' >/etc/ansible/ansible.cfg \
 && echo 'localhost ansible_connection=local' >/etc/ansible/hosts \
 && useradd --uid 1001 --gid 0 --home-dir /opt/ansible ansible \
 && chown -R 1001:0 /opt/ansible && chmod -R ug+rwx /opt/ansible
COPY --from=build /ansible-operator /usr/local/bin/ansible-operator
ENV HOME=/opt/ansible USER_NAME=ansible USER_UID=1001
WORKDIR /opt/ansible
USER 1001
ENTRYPOINT ["/tini", "--", "/usr/local/bin/ansible-operator", "run", "--watches-file=./watches.yaml"]
