package diagnose

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

func apiFix(risk string, words ...string) Fix {
	return Fix{ViaAPI, "kubectl " + shell.Join(words...), risk}
}

// kubectl is a fix that acts on one object.
func (p *pass) kubectl(risk, verb, key string, flags ...string) Fix {
	return apiFix(risk, slices.Concat([]string{verb}, p.Words(key), flags)...)
}

// kubectlDelete does not wait, since what is being deleted here tends to hang.
func (p *pass) kubectlDelete(risk, key string) Fix {
	return p.kubectl(risk, "delete", key, "--wait=false")
}

// onNode runs a command over ssh. The remote shell splits it again, so it is quoted twice.
func onNode(risk, node string, words ...string) Fix {
	ssh := []string{"ssh"}
	if strings.HasPrefix(node, "-") {
		ssh = append(ssh, "--")
	}
	return Fix{ViaNode, shell.Join(append(ssh, node, shell.Join(words...))...), risk}
}

// tool is a change by this tool. It leaves out --yes, so that the plan is shown and confirmed.
func (p *pass) tool(risk, reason string, words ...string) Fix {
	return Fix{ViaEtcd, p.Tool + " " + shell.Join(append(words, "--reason", reason)...), risk}
}

func (p *pass) toolOn(risk, reason, command, key string, flags ...string) Fix {
	return p.tool(risk, reason, slices.Concat([]string{command}, p.Words(key), flags)...)
}

func (p *pass) waitFix(o *cluster.Object, why string) Fix {
	return p.kubectl("None. "+why, "wait", o.Key, "--for=delete", "--timeout=10m")
}

func (p *pass) cancelFix(o *cluster.Object) Fix {
	return p.toolOn("For a deletion that was a mistake: keeps the object. What has already been cleaned up does not return.",
		"deleted by mistake", "cancel-delete", o.Key)
}

// restoreFixes offer a missing object back from etcd's own history, while that still holds it.
func (p *pass) restoreFixes(key string) []Fix {
	revision := p.LastSeen(key)
	if revision == 0 {
		return nil
	}
	// What it held is still there, and may have changed since.
	return []Fix{p.restoreFix("Brings it back as it was just before it went, and leaves alone all that exists.", "removed by mistake", key, revision, "--accept", "conflict")}
}

func (p *pass) restoreFix(risk, reason, key string, revision int64, flags ...string) Fix {
	if p.Status.Live() {
		risk += " Do it soon: the API server compacts that revision away within minutes."
	} else {
		risk += " If live etcd has compacted that revision, add --from and this snapshot."
	}
	return p.toolOn(risk, reason, "restore", key, append([]string{"--revision", strconv.FormatInt(revision, 10)}, flags...)...)
}

// patchOp is one step of a JSON patch.
type patchOp struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

func jsonString(text string) json.RawMessage {
	quoted, _ := json.Marshal(text)
	return quoted
}

func (p *pass) jsonPatch(risk, key string, ops ...patchOp) Fix {
	patch, _ := json.Marshal(ops)
	return p.kubectl(risk, "patch", key, "--type=json", "-p", string(patch))
}

func (p *pass) mergePatch(risk, key, patch string) Fix {
	return p.kubectl(risk, "patch", key, "--type=merge", "-p", patch)
}

// finalizerFixes remove each finalizer that waits for a controller rather than for another object.
// They come last finalizer first, so that each one's position still holds when they are run in turn.
func (p *pass) finalizerFixes(o *cluster.Object) (fixes []Fix) {
	for i, name := range slices.Backward(o.Finalizers) {
		if p.waitsForObjects(o, name) {
			continue
		}
		risk, path := fmt.Sprintf("Removes the finalizer %s without its clean-up: %s.", name, FinalizerLeak(name)), fmt.Sprintf("/metadata/finalizers/%d", i)
		fixes = append(fixes,
			p.jsonPatch(risk, o.Key, patchOp{"test", path, jsonString(name)}, patchOp{Op: "remove", Path: path}),
			p.toolOn("For when the API refuses the patch. "+risk, "its controller is gone", "remove-finalizer", o.Key, "--finalizer", name))
	}
	return fixes
}

// stuckFixes are the steps that every stuck object shares, up to but not including its removal from etcd.
func (p *pass) stuckFixes(o *cluster.Object, holders []*cluster.Object) []Fix {
	first := p.kubectl("None. Shows its events. If the controller that should finish it can be started again, that is the whole fix.", "describe", o.Key)
	if len(holders) > 0 {
		first = p.waitFix(o, "It goes by itself once this is out of the way: "+p.Some(holders)+".")
	}
	return append([]Fix{first}, p.finalizerFixes(o)...)
}

// fenceFixes are the steps for a node that does not answer, in order of safety.
func (p *pass) fenceFixes(node string) []Fix {
	const twoWriters = "If it still runs, its pods go on writing to volumes that their replacements also mount."
	fixes := []Fix{onNode("None. If the machine is up, healing its kubelet or its network lets everything finish cleanly.", node, "systemctl", "status", "kubelet")}
	state := p.NodeState(node)
	if state == cluster.NodeUnreachable {
		fixes = append(fixes, apiFix("Power the machine off first. Kubernetes 1.26 and later then delete its pods and detach its volumes. "+twoWriters,
			"taint", "nodes", node, "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"))
	}
	if state != cluster.NodeGone {
		fixes = append(fixes, p.kubectlDelete("Power the machine off first. Its pods are deleted about a minute later. "+twoWriters, p.Key(cluster.NodeRef(node))))
	}
	return fixes
}

// fencedFlags say what the operator must have made true before this tool removes anything from the node.
func (p *pass) fencedFlags(node string) (flags []string, warning string) {
	if state := p.NodeState(node); node == "" || state.MayBeAlive() || state == cluster.NodeFenced {
		return nil, ""
	}
	return []string{"--fenced", node}, "Only once " + node + " is powered off. "
}

func riskRank(fix Fix) int {
	if strings.HasPrefix(fix.Risk, "None.") {
		return 0
	}
	return 1
}
