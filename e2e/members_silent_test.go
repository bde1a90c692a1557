//go:build e2e

package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

// printedCommand is the command in an output that starts with some words, as one line.
func printedCommand(t *testing.T, output, start string) string {
	t.Helper()
	for line := range strings.Lines(strings.ReplaceAll(output, "\\\n", "")) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, start) {
			return line
		}
	}
	t.Fatalf("no command starts with %q in:\n%s", start, output)
	return ""
}

// scan wants at least one object.
const aNamespace, itsValue = "/registry/namespaces/default", `{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"default","uid":"1"}}`

func writeUnder(t *testing.T, root, name string, content []byte) {
	t.Helper()
	path := filepath.Join(root, name)
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, content, 0o600))
}

// kubeadmNode writes the manifests of a node whose member has these flags, and returns the flag that makes the tool discover it.
// The member's data folder lies outside that root, so the node has a link to it.
func kubeadmNode(t *testing.T, root string, apiServer, member []string) string {
	t.Helper()
	manifest := func(name string, flags []string) {
		command, err := json.Marshal(append([]string{name}, flags...))
		check(t, err)
		writeUnder(t, root, "etc/kubernetes/manifests/"+name+".yaml", fmt.Appendf(nil, "spec: {containers: [{name: %s, command: %s}]}", name, command))
	}
	for i, flag := range member {
		if dir, found := strings.CutPrefix(flag, "--data-dir="); found {
			check(t, os.Symlink(filepath.Dir(dir), filepath.Join(root, "data")))
			member[i] = "--data-dir=/data/" + filepath.Base(dir)
		}
	}
	manifest("kube-apiserver", apiServer)
	manifest("etcd", member)
	return " --host-root " + root
}

// discovering returns the member's tool, which is given no endpoints, and the flag with which it finds the member as it is set up now.
func discovering(t *testing.T, e *rig.Etcd) (u tool, onNode string) {
	e.Env = append(e.Env, "ETCDCTL_ENDPOINTS=")
	return tool{e, t}, kubeadmNode(t, t.TempDir(), []string{"--etcd-servers=" + e.URL}, e.Flags())
}

// impatient is for an endpoint that is known to stay silent.
const impatient = " --dial-timeout 2s"

// awaitCause waits for status to fail, and to lead with a cause.
func (u tool) awaitCause(flags, check string, texts ...string) (output string) {
	u.t.Helper()
	u.Until(check+" to come first", func() bool {
		var code int
		output, code = u.shell("etcdrescue status 2>/dev/null" + flags)
		first, _, _ := strings.Cut(strings.Join(strings.Fields(output), " "), " Evidence")
		return code == 1 && strings.HasPrefix(first, "problem "+check) && !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(first, text) })
	})
	return output
}

func TestMemberRestartsBesideOneThatNeverStarted(t *testing.T) {
	t.Parallel()
	e := rig.StartEtcd(t, rig.EtcdOptions{Snapshot: etcdtest.Gunzip(t, "testdata/demo.db.gz")})
	tool{e, t}.write("/the-last-write", []byte("kept"))
	peer := rig.UnusedURL(t)
	// While there is a quorum, such a member can still be removed.
	_, err := e.Client.MemberAddAsLearner(t.Context(), []string{peer})
	check(t, err)
	early := tool{e, t}.paste("etcdrescue status", 0, 3)
	wantOutput(t, early, "was added, and has never started")
	tool{e, t}.paste(printedCommand(t, early, "ETCDCTL_ENDPOINTS="), 0)

	peer = rig.UnusedURL(t)
	added, err := e.Client.MemberAdd(t.Context(), []string{peer})
	check(t, err)
	e.Stop()
	e.StartUnanswering()
	u, onNode := discovering(t, e)

	u.says(1, "scan --endpoints "+e.URL+impatient, "without a quorum", "etcdrescue status")
	u.awaitCause(" --endpoints "+e.URL+impatient, "quorum-lost", "Most likely", "--data-dir")
	never := fmt.Sprintf("%x was added and never started", added.Member.ID)
	u.awaitCause(" --endpoints "+e.URL+" --data-dir "+e.DataDir+impatient, "quorum-lost", never)
	output := u.awaitCause(onNode+impatient, "quorum-lost", "2 of its 2 voters", never, "step 3")
	wantOutput(t, output, "nothing listens at "+peer, "/the-last-write", "a process has it open")

	dir := t.TempDir()
	restore := "cd " + dir + " && " + printedCommand(t, output, "test -s")
	u.paste(restore, 1) // too early, it moves nothing
	e.Kill()
	u.awaitCause(onNode, "member-down", "not running, and no damage was found")
	wantOutput(t, u.paste("cd "+dir+" && "+printedCommand(t, output, "etcdrescue snapshot salvage"), 0), never, "It is exactly the state")
	restored := u.paste(restore, 0)
	wantOutput(t, restored, "takes back only what is in etcd")
	e.Start()
	if s, problems := u.status(onNode); len(problems) > 0 || len(s.Members) != 1 || string(e.Dump()["/the-last-write"]) != "kept" {
		t.Fatalf("after the printed steps: %+v", s)
	}
}

func TestMembersAreLostAroundOneThatRestarts(t *testing.T) {
	t.Parallel()
	members := rig.StartMembers(t, 3, rig.EtcdOptions{})
	u, onNode := discovering(t, members[0])
	u.Until("m0 to know the others' addresses", func() bool {
		list, err := u.Client.MemberList(t.Context(), clientv3.WithSerializable())
		return err == nil && !slices.ContainsFunc(list.Members, func(m *etcdserverpb.Member) bool { return len(m.ClientURLs) == 0 })
	})

	// The endpoint that was discovered is down, and its folder leads to the others.
	members[0].Stop()
	u.Until("the others to be asked", func() bool {
		output, code := u.shell("etcdrescue status" + onNode)
		return code == 3 && strings.Contains(output, "member-down on etcd/m0") && !strings.Contains(output, "quorum-lost")
	})

	members[1].Kill()
	members[2].Kill()
	members[0].StartUnanswering()
	u.awaitCause(onNode+impatient, "quorum-lost", "2 of its 3 voters", "m1 and m2 cannot be reached", "step 2")
	members[1].Start()
	u.Until("a majority to be enough", func() bool {
		output, code := u.shell("etcdrescue status" + onNode)
		return code == 3 && strings.Contains(output, "member-down on etcd/m2") && !strings.Contains(output, "quorum-lost")
	})
}

func TestMemberIsDownWithItsDatabaseGone(t *testing.T) {
	t.Parallel()
	e := rig.StartEtcd(t, rig.EtcdOptions{})
	u, onNode := discovering(t, e)
	u.write("/kept", []byte("yes"))
	u.write("/also", []byte("yes"))
	e.Stop()
	check(t, os.Remove(filepath.Join(e.DataDir, "member/snap/db")))
	output := u.awaitCause(onNode, "member-down", "snap/db is missing", "member-will-not-start")
	dir := t.TempDir()
	u.paste("cd "+dir+" && "+printedCommand(t, output, "etcdrescue snapshot salvage"), 3)
	u.says(0, "keys --snapshot "+dir+"/salvaged-*.db", "/kept")
}

func TestMemberHasANewAddress(t *testing.T) {
	t.Parallel()
	e := rig.StartEtcd(t, rig.EtcdOptions{})
	tool{e, t}.write(aNamespace, []byte(itsValue))
	_, old := e.MemberFlags()
	moved := rig.UnusedURL(t)
	e.Stop()
	e.SetFlags("--listen-peer-urls="+moved, "--initial-advertise-peer-urls="+moved, "--initial-cluster=m0="+moved)
	e.Start()
	u, onNode := discovering(t, e)
	u.says(0, "status --endpoints "+e.URL, "note peer-url-stale", old+" (closed)")
	u.says(3, "scan"+onNode, "peer-url-stale")
	output := u.says(3, "status"+onNode, "problem peer-url-stale", old, moved)
	u.paste(printedCommand(t, output, "ETCDCTL_ENDPOINTS="), 0)
	u.says(0, "status"+onNode, moved+" (open)", "No problems")

	// The runbook's commands do the same.
	e.Env = append(e.Env, "ETCDCTL_ENDPOINTS="+e.URL)
	u.follow("address-changed", t.TempDir(), "8e9e05c52164694d", memberID(t, e), "https://10.0.0.9:2380", moved)
}

func TestOnceMemberLosesItsDatabaseFile(t *testing.T) {
	t.Parallel()
	e := rig.StartEtcd(t, rig.EtcdOptions{Version: rig.Etcd34, Snapshot: etcdtest.Gunzip(t, "testdata/demo.db.gz")})
	u := tool{e, t}
	check(t, os.Remove(filepath.Join(e.DataDir, "member/snap/db")))
	lease, err := e.Client.Grant(t.Context(), 3600)
	check(t, err)
	_, err = e.Client.Put(t.Context(), "/after", "the file went", clientv3.WithLease(lease.ID))
	check(t, err)
	dir := t.TempDir()
	saved, onNode := filepath.Join(dir, "survivor.db"), kubeadmNode(t, t.TempDir(), []string{"--etcd-servers=" + e.URL}, e.Flags())
	save := printedCommand(t, u.paste("ETCDCTL_ENDPOINTS= etcdrescue status"+onNode, 3), "etcdrescue --host-root")
	wantOutput(t, u.paste("cd "+dir+" && ETCDCTL_ENDPOINTS= "+save, 0), "cannot read its own database file", "do not restart that member", "checksum ok")

	// A rollback says how to see the drift.
	u.write("/registry/configmaps/shop/later", []byte(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"shop","name":"later","uid":"1"}}`))
	name, peer := e.MemberFlags()
	folder := filepath.Join(t.TempDir(), "restored")
	output := u.says(0, "snapshot restore "+saved+" --data-dir "+folder+" --name "+name+" --initial-advertise-peer-urls "+peer, "Volumes keep the data")
	wantOutput(t, u.paste(printedCommand(t, output, "etcdrescue diff"), 3), "later")

	want := e.Dump()
	delete(want, "/registry/configmaps/shop/later")
	e.Kill()
	e.SetFlags("--data-dir=" + folder)
	e.Start()
	got := e.Dump()
	for key, value := range want {
		if !bytes.Equal(got[key], value) && !strings.Contains(key, "/events/") && !strings.Contains(key, "leases/") {
			t.Errorf("%s is not as it was", key)
		}
	}
	if left, err := e.Client.TimeToLive(t.Context(), lease.ID); err != nil || left.GrantedTTL != 3600 {
		t.Errorf("the lease is %v, %v", left, err)
	}
}

// k3sNode writes the files of a server whose member is m0.
func k3sNode(t *testing.T, root, endpoint, metrics string) {
	writeUnder(t, root, "etc/rancher/k3s/config.yaml", []byte("kube-apiserver-arg: [etcd-servers="+endpoint+", etcd-cafile=, etcd-certfile=, etcd-keyfile=]"))
	writeUnder(t, root, "var/lib/rancher/k3s/server/db/etcd/member/snap/db", nil)
	writeUnder(t, root, "var/lib/rancher/k3s/server/db/etcd/config", []byte("{name: m0, listen-metrics-urls: '"+metrics+"'}"))
}

// Before 3.6 only the metrics have the quota. This 3.4 cannot part its ports, so a proxy keeps HTTP from its client port.
func TestOnceMemberTellsItsQuotaOnAnotherPort(t *testing.T) {
	t.Parallel()
	metrics := rig.UnusedURL(t)
	e := rig.StartEtcd(t, rig.EtcdOptions{Version: rig.Etcd34, Flags: []string{"--quota-backend-bytes=100000", "--listen-metrics-urls=" + metrics}})
	u, root, endpoint := tool{e, t}, t.TempDir(), rig.OnlyGRPC(t, e)
	u.write(aNamespace, []byte(itsValue))
	u.says(0, "status --endpoints "+endpoint, "does not tell its quota")
	k3sNode(t, root, endpoint, metrics)
	u.Env = append(u.Env, "ETCDCTL_ENDPOINTS=", "ETCDRESCUE_HOST_ROOT="+root)
	u.says(4, "edit ns/default --patch '{metadata: {annotations: {a: "+strings.Repeat("x", 90_000)+"}}}'"+confirmed, "quota:", "of its quota of")
}

// k3s and RKE2 serve HTTP on a port of its own, so that the client port has no /metrics.
func TestOnceMembersKeepTheirMetricsApart(t *testing.T) {
	t.Parallel()
	var options []rig.EtcdOptions
	var metrics []string
	for range 3 {
		metrics = append(metrics, rig.UnusedURL(t))
		options = append(options, rig.EtcdOptions{Version: rig.Etcd37, Flags: []string{
			"--listen-client-http-urls=" + rig.UnusedURL(t), "--listen-metrics-urls=" + metrics[len(metrics)-1],
		}})
	}
	members := rig.StartUnlikeMembers(t, options...)
	u, root := tool{members[0], t}, t.TempDir()
	k3sNode(t, root, u.URL, metrics[0])
	u.write(aNamespace, []byte(itsValue))
	u.says(0, "status", "No problems")

	members[2].Kill()
	if s := u.awaitStatus("member-down etcd/m2"); s.Members[2].State != "unknown" {
		t.Fatalf("without metrics: %+v", s)
	}
	u.says(3, "scan -o prometheus", `etcdrescue_findings{check="member-down",severity="problem"} 1`)
	u.Env = append(u.Env, "ETCDCTL_ENDPOINTS=", "ETCDRESCUE_HOST_ROOT="+root)
	u.Until("the port that k3s names to tell that it is down", func() bool {
		s, _ := u.status()
		return s.Members[2].State == "down"
	})
	u.says(3, "status", "journalctl -u 'k3s*'")
}

func TestMemberNearItsQuotaIsAProblem(t *testing.T) {
	t.Parallel()
	// The member that is asked has room to spare.
	roomy := rig.EtcdOptions{Snapshot: etcdtest.Gunzip(t, "testdata/demo.db.gz")}
	tight := roomy
	tight.Flags = []string{"--quota-backend-bytes=8388608"}
	members := rig.StartUnlikeMembers(t, roomy, tight)
	u := tool{members[0], t}
	for size := int64(0); size < 8388608*82/100; {
		// The file grows by several values at once, so large ones could overshoot and raise the alarm.
		u.write("/waste", bytes.Repeat([]byte("x"), 100<<10))
		// The size shows a write only once m1 has applied and committed it.
		_, err := members[1].Client.Get(t.Context(), "/waste")
		check(t, err)
		_, err = members[1].Client.HashKV(t.Context(), members[1].URL, 0)
		check(t, err)
		status, err := members[1].Client.Status(t.Context(), members[1].URL)
		check(t, err)
		size = status.DbSize
	}
	for _, endpoint := range members {
		u.says(3, "status --endpoints "+endpoint.URL, "problem space-low", "of its quota of 8")
	}
	output := u.says(3, "status", "The member m1 has used")
	u.paste(printedCommand(t, output, "etcdrescue free-space")+" --yes", 0)
	u.awaitStatus()
}

func TestOnceMemberGivesItsStatusOnlyToRoot(t *testing.T) {
	t.Parallel()
	e := rig.StartEtcd(t, rig.EtcdOptions{Version: rig.Etcd36, Flags: []string{"--bcrypt-cost=4"}})
	copyIncidents(t, e.Client)
	u := tool{e, t}
	if status, err := e.Client.Status(t.Context(), e.URL); err != nil || status.DbSizeQuota != 0 {
		t.Fatalf("this release tells its quota: %v, %v", status, err)
	}
	if s, _ := u.status(); s.Members[0].Quota != 2<<30 {
		t.Fatalf("the default quota is not known: %+v", s)
	}
	e.RaiseNoSpace()
	for _, line := range []string{
		"user add root:secret", "user add reader:secret", "role add reading", "role grant-permission reading read /registry/ --prefix", "user grant-role reader reading", "auth enable",
	} {
		e.Ctl(strings.Fields(line)...)
	}
	const reader = " --user reader:secret"
	wantOutput(t, u.paste("etcdctl endpoint status"+reader, 1), "permission denied")
	u.says(3, "scan"+reader, "namespace-stuck", "NOSPACE")
	if s, _ := u.status(reader); !s.Members[0].Leader || s.Members[0].Quota != 2<<30 || s.Members[0].Revision == 0 {
		t.Fatalf("a reader sees %+v", s)
	}
}

// expire signs one of kubeadm's certificates again, with dates in the past.
func expire(t *testing.T, pki, name string) {
	t.Helper()
	ca, err := tls.LoadX509KeyPair(pki+"/etcd/ca.crt", pki+"/etcd/ca.key")
	check(t, err)
	own, err := tls.LoadX509KeyPair(pki+"/"+name+".crt", pki+"/"+name+".key")
	check(t, err)
	own.Leaf.NotBefore, own.Leaf.NotAfter = time.Now().AddDate(-1, 0, -1), time.Now().AddDate(0, 0, -1)
	signed, err := x509.CreateCertificate(rand.Reader, own.Leaf, ca.Leaf, own.Leaf.PublicKey, ca.PrivateKey)
	check(t, err)
	check(t, os.WriteFile(pki+"/"+name+".crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), 0o600))
}

func TestOnceKubeadmRenewsWhatExpired(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	rig.KubeadmPhase(t, root, "certs", "all")
	const onNodePKI = "/etc/kubernetes/pki"
	pki := root + onNodePKI
	secure := func() string { return strings.Replace(rig.UnusedURL(t), "http", "https", 1) }
	clients, peers := []string{secure(), secure()}, []string{secure(), secure()}
	flags := func(i int, pki string) []string {
		return []string{
			fmt.Sprint("--name=m", i), "--initial-cluster=m0=" + peers[0] + ",m1=" + peers[1], "--client-cert-auth", "--peer-client-cert-auth",
			"--listen-client-urls=" + clients[i], "--advertise-client-urls=" + clients[i], "--listen-peer-urls=" + peers[i], "--initial-advertise-peer-urls=" + peers[i],
			"--cert-file=" + pki + "/etcd/server.crt", "--key-file=" + pki + "/etcd/server.key", "--trusted-ca-file=" + pki + "/etcd/ca.crt",
			"--peer-cert-file=" + pki + "/etcd/peer.crt", "--peer-key-file=" + pki + "/etcd/peer.key", "--peer-trusted-ca-file=" + pki + "/etcd/ca.crt",
		}
	}
	folders := []string{filepath.Join(t.TempDir(), "etcd"), filepath.Join(t.TempDir(), "etcd")}
	start := func() (running []*rig.Process) {
		for i, folder := range folders {
			running = append(running, rig.StartEtcdProcess(t, rig.Etcd37, t.TempDir(), "etcd", append(flags(i, pki), "--data-dir="+folder)...))
		}
		return running
	}
	onNode := kubeadmNode(t, root, []string{
		"--etcd-servers=" + clients[0], "--etcd-cafile=" + onNodePKI + "/etcd/ca.crt",
		"--etcd-certfile=" + onNodePKI + "/apiserver-etcd-client.crt", "--etcd-keyfile=" + onNodePKI + "/apiserver-etcd-client.key",
	}, append(flags(0, onNodePKI), "--data-dir="+folders[0]))
	// This etcd only lends its shell.
	u := tool{rig.StartEtcd(t, rig.EtcdOptions{}), t}
	u.Env, u.Path = append(u.Env, "ETCDCTL_ENDPOINTS="), append(u.Path, rig.KubeadmFolder(t))
	awaitHealth := func() {
		u.Until("a healthy cluster", func() bool {
			_, code := u.shell("etcdrescue status" + onNode)
			return code == 0
		})
	}
	renew := func(output string) {
		u.paste(printedCommand(t, output, "kubeadm certs renew")+" --kubeconfig /dev/null", 0)
		awaitHealth()
	}
	running := start()
	awaitHealth()

	expire(t, pki, "etcd/server")
	wantOutput(t, u.says(1, "scan"+onNode), "has expired: renew it")
	renew(u.awaitCause(onNode, "certificate-expired", pki+"/etcd/server.crt expired at"))

	// The peers' connections outlast their certificate, until they restart.
	expire(t, pki, "etcd/peer")
	u.says(3, "status"+onNode, "problem certificate-expired", pki+"/etcd/peer.crt expired at")
	u.follow("expired-certificate", t.TempDir(), "etcdrescue status", "etcdrescue status"+onNode)
	for _, member := range running {
		member.Kill()
	}
	start()
	u.Until("both to run, and serve nobody", func() bool {
		output, _ := u.shell("etcdrescue status" + onNode + impatient)
		return strings.Contains(output, "shown at "+peers[1]) && strings.Contains(output, "quorum-lost")
	})
	renew(u.awaitCause(onNode+impatient, "certificate-expired", pki+"/etcd/peer.crt expired at"))
}
