//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// shellBlocks gives the sh blocks of a page of the manual.
func shellBlocks(t *testing.T, page string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "docs", page))
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(text, -1) {
		blocks = append(blocks, string(match[1]))
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no commands", page)
	}
	return blocks
}

// follow runs every command of a runbook in order, in dir. The pairs put this cluster's values in place of the page's examples.
func (u tool) follow(runbook, dir string, pairs ...string) {
	u.t.Helper()
	// A played node has no machine to log in to.
	const prelude = `test "$(uname -n)" = real || ssh() { test $# = 2; }; `
	for line := range strings.Lines(strings.Join(shellBlocks(u.t, "runbooks/"+runbook+".md"), "")) {
		line, refused := strings.CutSuffix(strings.TrimSpace(strings.NewReplacer(pairs...).Replace(line)), "# refused")
		codes := successCodes(line)
		_, last, piped := strings.Cut(line, " | etcdrescue")
		if !piped {
			_, last, _ = strings.Cut(line, " ")
		}
		switch command := strings.Fields(last)[0]; {
		case command == "scan" || command == "explain":
			line, codes = line+" --stuck-after 0s", []int{0, 3}
		case command == "status" || strings.Contains(line, "snapshot salvage"):
			codes = []int{0, 3}
		case command == "diff":
			codes = []int{3}
		case strings.Contains(line, "--reason"):
			line += " --yes"
		}
		if refused {
			codes = []int{4}
		}
		u.paste(prelude+"cd "+dir+" && "+line, codes...)
	}
}

func TestRunbooks(t *testing.T) {
	cluster := workingCluster(t)
	wantGone := func(t *testing.T, c *rig.Cluster, target string) {
		t.Helper()
		if !c.Gone(strings.Fields(target)...) {
			t.Fatalf("%s is still there", target)
		}
	}

	scenario(t, cluster, "stuck-namespace", func(t *testing.T, c *rig.Cluster, u tool) {
		c.OperatorGone("payments", rig.CRD{Group: "db.example.com", Plural: "clusters", Kind: "Cluster"})
		u.follow("stuck-namespace", t.TempDir())
		wantGone(t, c, "ns payments")
	})

	scenario(t, cluster, "deleted-volume", func(t *testing.T, c *rig.Cluster, u tool) {
		c.VolumeDeletedByMistake("photos", "node-a")
		c.AddVolume("photos", "archive", "pv-archive", corev1.PersistentVolumeReclaimRetain)
		revision := field(c, "pvc archive -n photos", "{.metadata.resourceVersion}")
		c.Kubectl("delete", "pvc", "archive", "-n", "photos")
		u.follow("deleted-volume", t.TempDir(), "4211", revision)
		c.Until("both volumes to be bound", func() bool {
			return field(c, "pv pv-photos-media pv-archive", "{.items[*].status.phase}{.items[*].metadata.deletionTimestamp}") == "Bound Bound"
		})
	})

	scenario(t, cluster, "examine-snapshot, share-snapshot and restore-namespace", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddNamespace("shop")
		c.AddConfigMap("shop", "settings")
		c.AddDeployment(rig.Workload{Namespace: "shop", Name: "web", Node: "node-a"})
		c.AddNamespace("blog")
		c.AddConfigMap("blog", "held", "example.com/keep")
		before, dir := inventory(c, "shop"), filepath.Dir(u.snapshot())
		c.Kubectl("delete", "ns", "shop")
		u.follow("examine-snapshot", dir)
		u.follow("share-snapshot", dir)
		u.says(0, "get ns -o name --snapshot "+filepath.Join(dir, "for-vendor.db.gz"), "namespace/blog", "is redacted")
		c.Kubectl("delete", "ns", "blog", "--wait=false")
		u.follow("restore-namespace", dir)
		wantField(t, c, "ns shop blog", "{.items[*].status.phase}", "Active Active")
		c.Kubectl("rollout", "status", "deploy/web", "-n", "shop")
		c.Until("a new pod", func() bool { return len(inventory(c, "shop")) == len(before) })
		wantInventory(t, c, "shop", before, "Pod")
	})

	scenario(t, cluster, "lost-node", func(t *testing.T, c *rig.Cluster, u tool) {
		c.LostNode("ledger", "node-d")
		c.StopControllers() // or the taint would make the last step needless
		u.follow("lost-node", t.TempDir())
		wantGone(t, c, "pod db-0 -n ledger")
	})

	scenario(t, cluster, "unreadable-value", func(t *testing.T, c *rig.Cluster, u tool) {
		c.UnreadableValue("edge", "front")
		f := u.finds("value-unreadable", c.Key("ingress/edge/front"))
		revision := regexp.MustCompile(`--revision (\d+)`).FindStringSubmatch(f.Fixes[0].Command)[1]
		u.write(c.Key("secrets/edge/lost"), []byte("k8s:enc:aescbc:v1:key1:"+strings.Repeat("?", 48)))
		dir := t.TempDir()
		const config = `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [{"resources": ["secrets"],
			"providers": [{"identity": {}}, {"aescbc": {"keys": [{"name": "key2", "secret": "MDEyMzQ1Njc4OWFiY2RlZg=="}]}}]}]}`
		if err := os.WriteFile(filepath.Join(dir, "encryption.yaml"), []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		u.follow("unreadable-value", dir, "4211", revision, "/etc/kubernetes/", "")
		wantGone(t, c, "secret lost -n edge")
	})
}

func TestRunbookForNoSpace(t *testing.T) {
	c := floodUntilFull(t, "")
	tool{c.Etcd, t}.follow("nospace", t.TempDir())
	wantField(t, c, "cm writes-work", "{.metadata.name}", "writes-work")
}
