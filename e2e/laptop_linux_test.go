//go:build e2e

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// TestOnceFromALaptop runs the tool as a kubectl plugin, with none of the node's files in view.
func TestOnceFromALaptop(t *testing.T) {
	image := rig.OwnImageArchive(t)
	if !rig.Isolate(t) {
		return
	}
	cluster := rig.StartKubeadmNode(t)
	cluster.ServeAsKubeadms()
	cluster.OnNode(rig.ImportImage + image)
	run := func(name string, test func(laptop)) {
		scenario(t, cluster, name, func(t *testing.T, c *rig.Cluster, u tool) {
			l := laptop{u, c, t.TempDir()}
			c.Env = append(c.Env, "ETCDRESCUE_HELPER_IMAGE="+rig.RealImage, "ETCDRESCUE_NODE_IMAGE="+rig.OwnImage, "ETCDRESCUE_SETTLE=0s")
			test(l)
			if left := l.helpers("kube-system"); left != "" {
				t.Fatalf("pods are left: %s", left)
			}
		})
	}
	run("killed", func(l laptop) { l.c.AddNamespace("killed"); l.signalled("KILL", "--helper-namespace killed", 137) })
	run("interrupted", func(l laptop) { l.signalled("INT", "", 0) })
	run("look", lookFromALaptop)
	run("another member", anotherMember)
	run("change", changeFromALaptop)
	run("undelete", undeleteFromALaptop)
	run("least RBAC", leastRBAC)
	run("refusals", refusalsFromALaptop)
	run("own image", ownImage)
	run("API server restarts", apiServerRestarts)
	run("encrypted", encryptedFromALaptop)
	run("a killed run's pod ends", func(l laptop) {
		l.c.Until("it to end", func() bool { return field(l.c, "pods -n killed", "{.items[*].status.phase}") == "Succeeded" })
		l.plugin(0, "keys /registry/namespaces/ --helper-namespace killed")
		l.c.Until("the next run's removal of it", func() bool { return l.helpers("killed") == "" })
	})
	run("node not ready", func(l laptop) {
		l.c.KillService("kubelet")
		l.c.Until("the node to be lost", func() bool {
			return field(l.c, "node "+rig.RealNodeName, `{.status.conditions[?(@.type=="Ready")].status}`) == "Unknown"
		})
		l.plugin(1, "scan", "no control-plane node is Ready (real)", "--node")
	})
}

type laptop struct {
	tool
	c *rig.Cluster
	// disk has the temporary files and the state folder.
	disk string
}

func (l laptop) line(command string) string {
	return rig.OnLaptop(l.t, fmt.Sprintf("export TMPDIR=%s ETCDRESCUE_STATE_DIR=%[1]s/state; %s", l.disk, command))
}

func (l laptop) run(code int, command string, texts ...string) string {
	l.t.Helper()
	output := l.paste(l.line(command), code)
	wantOutput(l.t, output, texts...)
	return output
}

func (l laptop) plugin(code int, args string, texts ...string) string {
	l.t.Helper()
	return l.run(code, "kubectl etcdrescue "+args, texts...)
}

func (l laptop) helpers(namespace string) string {
	return field(l.c, "pods -l app.kubernetes.io/name=etcdrescue-helper -n "+namespace, "{.items[*].metadata.name}")
}

// signalled sends a signal to a run that is connected, and would go on for ever.
func (l laptop) signalled(signal, flags string, code int) {
	l.t.Helper()
	// A shell ignores SIGINT in what it starts with &, so the sender is the one to go to the background.
	send := fmt.Sprintf(`(until grep -qs "recording to" $TMPDIR/log; do sleep 0.1; done; kill -%s $$) &`, signal)
	l.run(code, "sh -c '"+send+" exec kubectl etcdrescue record --unsealed "+flags+" 2>$TMPDIR/log'; code=$?; cat $TMPDIR/log; exit $code", "recording to")
}

func lookFromALaptop(l laptop) {
	l.run(2, "ETCDCTL_ENDPOINTS= etcdrescue scan", "no source was given", "--context NAME")
	output := l.plugin(0, "scan", "Context rig: starting the pod kube-system/etcdrescue-helper-", "on the node real, from the image "+rig.RealImage, "Found kubeadm")
	if strings.Count(output, "etcdrescue-helper-") != 1 {
		l.t.Fatalf("the tool's own pod is a finding, or a scan takes two:\n%s", output)
	}
	l.plugin(0, "get pods -n kube-system -o yaml", "automountServiceAccountToken: false", "readOnly: true")
	_, lines, _ := strings.Cut(l.run(0, "kubectl etcdrescue timeline 2>/dev/null", "node/real"), "\n")
	if strings.Contains(lines, "etcdrescue-helper-") {
		l.t.Fatalf("the tool's own pods are on the timeline:\n%s", lines)
	}
	l.plugin(1, "scan --context other", `"other"`, "kubectl config get-contexts")
}

// anotherMember listens on the node's own address alone, where no port-forward leads.
func anotherMember(l laptop) {
	const pki, folder, address = "/etc/kubernetes/pki/etcd/", "/var/lib/second", "https://192.0.2.1:2479"
	peer := rig.UnusedURL(l.t)
	added, err := l.Client.MemberAddAsLearner(l.t.Context(), []string{peer})
	check(l.t, err)
	members := "second=" + peer
	for _, member := range added.Members {
		if member.Name != "" {
			members += "," + member.Name + "=" + member.PeerURLs[0]
		}
	}
	second := rig.StartEtcdProcess(l.t, "", l.t.TempDir(), "second", "--name=second", "--data-dir="+folder,
		"--initial-cluster="+members, "--initial-cluster-state=existing", "--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer,
		"--listen-client-urls="+address, "--advertise-client-urls="+address,
		"--cert-file="+pki+"server.crt", "--key-file="+pki+"server.key", "--trusted-ca-file="+pki+"ca.crt", "--client-cert-auth")
	defer func() {
		_, err := l.Client.MemberRemove(l.t.Context(), added.Member.ID)
		check(l.t, err)
	}()
	l.c.Until("status to reach the second member", func() bool {
		output, _ := l.shell(l.line("etcdrescue --kubeconfig $KUBECONFIG status"))
		return regexp.MustCompile(`second +` + address + ` +learner +3\.`).MatchString(output)
	})
	l.plugin(0, "timeline --from node://real"+folder, "to read "+folder, "node/real")
	second.Kill()
	l.plugin(0, "status", "The learner is down", "connection refused")
}

const auditPolicy = `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata", "verbs": ["create", "update", "patch", "delete"]}]}`

func changeFromALaptop(l laptop) {
	c := l.c
	c.AddNamespace("shop")
	c.AddService("shop", "web", "example.com/never")
	c.Kubectl("delete", "service", "web", "-n", "shop", "--wait=false")
	l.plugin(3, "scan --stuck-after 0s", "service/web", "kubectl etcdrescue --context=rig")
	l.plugin(0, "delete service/web -n shop --stuck-after 0s"+confirmed, "context: rig")
	c.Until("the Service to go", func() bool { return c.Gone("service", "web", "-n", "shop") })
	l.plugin(0, "undo last"+confirmed)
	c.Until("the Service to return", func() bool { return !c.Gone("service", "web", "-n", "shop") })

	const auditLog = "/var/log/kubernetes/audit.log"
	check(l.t, os.WriteFile("/etc/kubernetes/audit.json", []byte(auditPolicy), 0o600))
	c.StopAPI()
	c.StartAPI("--kubelet-preferred-address-types=InternalIP", "--audit-policy-file=/etc/kubernetes/audit.json", "--audit-log-path="+auditLog)
	c.AwaitRealNode()
	c.Kubectl("create", "configmap", "settings", "-n", "shop", "--from-literal=mode=good")
	since := now()
	as(c, "alice", `patch configmap settings -n shop -p {"data":{"mode":"bad"}}`)
	selection, _, _ := strings.Cut(auditedChanges(l.t, c, auditLog, "alice", since), " --from")
	l.plugin(0, "revert"+selection+confirmed, `"bad" -> "good"`)
	wantField(l.t, c, "configmap settings -n shop", "{.data.mode}", "good")
}

func undeleteFromALaptop(l laptop) {
	c := l.c
	c.AddNamespace("blog")
	c.Kubectl("create", "secret", "generic", "db", "-n", "blog", "--from-literal=password=hunter2")
	uid := field(c, "secret db -n blog", "{.metadata.uid}")
	c.Kubectl("delete", "ns", "blog")
	_, err := c.Client.Compact(l.t.Context(), l.get("any").Header.Revision, clientv3.WithCompactPhysical())
	check(l.t, err)
	l.plugin(0, "undelete ns/blog"+confirmed, "/var/lib/etcd/member/wal")
	c.Until("the Secret to return", func() bool { return !c.Gone("secret", "db", "-n", "blog") })
	wantField(l.t, c, "secret db -n blog", "{.metadata.uid} {.data.password}", uid+" aHVudGVyMg==")

	key, err := os.ReadFile("/etc/kubernetes/pki/apiserver-etcd-client.key")
	check(l.t, err)
	check(l.t, filepath.WalkDir(l.disk, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		if !strings.HasPrefix(path, l.disk+"/state/") || strings.Contains(string(content), strings.Split(string(key), "\n")[1]) {
			l.t.Errorf("%s is left behind, or holds etcd's client key", path)
		}
		return err
	}))
}

// apiServerRestarts kills the API server at the first write of a change that takes many.
func apiServerRestarts(l laptop) {
	c := l.c
	c.AddNamespace("many")
	values := map[string][]byte{}
	for i := range 5000 {
		values[c.Key("configmaps/many", fmt.Sprint("c", i))] = fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"many","name":"c%d","uid":"%[1]d"}}`, i)
	}
	l.writeAll(differingKeys(nil, values), values)
	left := func() int64 {
		reply, err := c.Client.Get(l.t.Context(), c.Key("configmaps/many/c"), clientv3.WithPrefix(), clientv3.WithCountOnly())
		check(l.t, err)
		return reply.Count
	}
	deletions := c.Client.Watch(l.t.Context(), c.Key("configmaps/many/c"), clientv3.WithPrefix(), clientv3.WithFilterPut())
	const change = "delete configmaps --all -n many --accept not-stuck" + confirmed
	var output string
	var code int
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		output, code = l.shell(l.line("kubectl etcdrescue " + change))
	}()
	select {
	case <-deletions:
	case <-ended:
		l.t.Fatalf("nothing was deleted:\n%s", output)
	}
	c.StopAPI()
	if left() == 0 {
		l.t.Fatal("the change was over before the API server was")
	}
	c.StartAPI("--kubelet-preferred-address-types=InternalIP")
	<-ended
	if code != 0 {
		l.t.Fatalf("exit code %d:\n%s", code, output)
	}
	if operations := l.operations(l.disk + "/state"); left() != 0 || len(operations) != 1 || operations[0].Status != "done" {
		l.t.Fatalf("%d keys are left, and the operations are %+v", left(), operations)
	}
}

func encryptedFromALaptop(l laptop) {
	c := l.c
	// kubeadm's manifest mounts this folder already.
	const path = "/etc/kubernetes/pki/encryption.yaml"
	const flag = "--encryption-provider-config=" + path
	check(l.t, os.WriteFile(path, []byte(`{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [{"resources": ["secrets"],
		"providers": [{"aescbc": {"keys": [{"name": "k", "secret": "MDEyMzQ1Njc4OWFiY2RlZg=="}]}}, {"identity": {}}]}]}`), 0o600))
	c.OnNode("sed -i '/- kube-apiserver$/a\\    - " + flag + "' " + rig.APIManifest)
	c.StopAPI()
	c.StartAPI("--kubelet-preferred-address-types=InternalIP", flag)
	c.AwaitRealNode()
	c.Kubectl("create", "secret", "generic", "sealed", "--from-literal=password=hunter2")
	wantOutput(l.t, string(l.Dump()[c.Key("secrets/default/sealed")]), "k8s:enc:aescbc")
	l.plugin(0, "get secret sealed -o yaml", "--encryption-config node://real"+path, "aHVudGVyMg==")
}

func ownImage(l laptop) {
	c := l.c
	c.AddNamespace("apps")
	pod := rig.RealPod("apps", "web", stubborn)
	pod.Spec.TerminationGracePeriodSeconds = new(int64(3600))
	c.StartPod(pod)
	l.plugin(0, "node "+rig.RealNodeName, "from the image "+rig.OwnImage, "apps/web")
	c.Kubectl("delete", "pod", "web", "-n", "apps", "--wait=false")
	fixes := strings.ReplaceAll(l.plugin(0, "explain pod/web -n apps --all"), "\\\n", "")
	look := regexp.MustCompile(`kubectl etcdrescue --context=rig node real .*`).FindString(fixes)
	if look == "" || strings.Contains(fixes, "ssh real etcdrescue") {
		l.t.Fatalf("a node report is to be taken through SSH:\n%s", fixes)
	}
	l.run(0, look, "has not exited on SIGTERM")

	c.Kubectl("debug", "node/"+rig.RealNodeName, "-n", "apps", "--profile=general", "--image="+rig.OwnImage, "--", "etcdrescue", "get", "ns")
	c.Until("the pod of kubectl debug to read etcd", func() bool {
		log, _ := c.TryKubectl("logs", "-n", "apps", "--tail=-1", "-l", "app.kubernetes.io/managed-by=kubectl-debug")
		return strings.Contains(log, "Found kubeadm in /host/") && strings.Contains(log, "kube-system")
	})

	manifest, err := os.ReadFile("../cmd/etcdrescue/packaging/etcdrescue-record.yaml")
	check(l.t, err)
	installed := rig.StaticPods + "/record.yaml"
	check(l.t, os.WriteFile(installed, []byte(strings.Replace(string(manifest), "IMAGE", rig.OwnImage, 1)), 0o600))
	defer func() { check(l.t, os.Remove(installed)) }()
	c.AddConfigMap("apps", "recorded")
	c.Until("the static pod to record", func() bool {
		output, _ := l.shell("etcdrescue --snapshot /var/lib/etcdrescue/archive get configmaps -n apps")
		if log, _ := c.TryKubectl("logs", "-n", "kube-system", "etcdrescue-record-"+rig.RealNodeName); strings.Contains(log, "error") {
			l.t.Fatal(log)
		}
		return strings.Contains(output, "recorded")
	})
}
