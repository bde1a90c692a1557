# The .deb and the .rpm. dist stages the files, and sets the variables.
name: etcdrescue
arch: ${PACKAGE_ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: admin
priority: optional
maintainer: ${MAINTAINER}
license: Apache-2.0
description: |-
  find and repair Kubernetes objects that are stuck or lost in etcd
  It reads live etcd or a snapshot without an API server, says why an object is
  stuck, and makes guarded, backed-up and audited changes that can be undone.
rpm:
  buildhost: localhost
  compression: gzip
# Every dpkg reads gzip.
deb:
  compression: gzip
contents:
  - {src: etcdrescue, dst: /usr/bin/etcdrescue, file_info: {mode: 0755}}
  # No script enables it.
  - {src: etcdrescue-record.service, dst: /usr/lib/systemd/system/etcdrescue-record.service}
  - {src: etcdrescue.1.gz, dst: /usr/share/man/man1/etcdrescue.1.gz}
  - {src: bash, dst: /usr/share/bash-completion/completions/etcdrescue}
  - {src: fish, dst: /usr/share/fish/vendor_completions.d/etcdrescue.fish}
  - {src: zsh, dst: /usr/share/zsh/vendor-completions/_etcdrescue, packager: deb}
  - {src: zsh, dst: /usr/share/zsh/site-functions/_etcdrescue, packager: rpm}
  - {src: doc, dst: /usr/share/doc/etcdrescue, type: tree}
