# Keeps every revision of the cluster in /var/lib/etcdrescue/archive, as a static pod. See docs/archive.md.
# Copy it to /etc/kubernetes/manifests on a control-plane node that has the image.
apiVersion: v1
kind: Pod
metadata:
  name: etcdrescue-record
  namespace: kube-system
spec:
  hostNetwork: true
  containers:
    - name: record
      image: IMAGE
      imagePullPolicy: IfNotPresent
      args: [record]
      env:
        # ETCDRESCUE_RECORD_TO, ETCDRESCUE_RECIPIENT, ETCDRESCUE_KEEP and AWS_* go here.
        - {name: TMPDIR, value: /tmp}
      resources:
        requests: {cpu: 50m, memory: 200Mi}
      securityContext:
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL], add: [DAC_OVERRIDE]}
        seLinuxOptions: {type: spc_t}
      volumeMounts:
        - {name: settings, mountPath: /host/etc, readOnly: true}
        - {name: etcd, mountPath: /host/var/lib/etcd, readOnly: true}
        - {name: state, mountPath: /host/var/lib/etcdrescue}
        - {name: tmp, mountPath: /tmp}
  volumes:
    # These two are kubeadm's folders. docs/sources.md has those of other distributions.
    - {name: settings, hostPath: {path: /etc, type: Directory}}
    - {name: etcd, hostPath: {path: /var/lib/etcd, type: Directory}}
    - {name: state, hostPath: {path: /var/lib/etcdrescue, type: DirectoryOrCreate}}
    # A snapshot is verified here.
    - {name: tmp, emptyDir: {}}
