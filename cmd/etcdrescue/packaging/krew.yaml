apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: etcdrescue
spec:
  version: VERSION
  homepage: HOMEPAGE
  shortDescription: Undelete objects and repair stuck ones through etcd
  description: |
    Brings back deleted objects from etcd's write-ahead log, takes back changes,
    and says why an object will not go away. Nothing has to be installed in the
    cluster beforehand. Every change is guarded, backed up and can be undone.
  caveats: |
    Each command starts a short-lived pod on a control-plane node. That amounts
    to root on the node, and needs an administrator's context. Managed clusters,
    whose control plane has no Node, cannot be reached.
  platforms:
