package diagnose

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// harmlessFix is a fix that changes nothing.
func harmlessFix(via Via, action, shows, command string) Fix {
	return Fix{Via: via, Command: command, Risk: "None. " + shows, Action: action, Role: Harmless, Outcome: &Outcome{}}
}

func remedy(via Via, action, risk, command string) Fix {
	return Fix{Via: via, Command: command, Risk: risk, Action: action, Role: Remedy, Outcome: &Outcome{}}
}

// causing says what a fix does, for the forecast.
func (fix Fix) causing(change forecast.Change) Fix {
	fix.change = func() forecast.Change { return change }
	return fix
}

func (fix Fix) requesting(verb forecast.Verb, o *cluster.Object) Fix {
	return fix.causing(forecast.Change{Requests: []forecast.Request{{Verb: verb, Object: o}}})
}

func (p *pass) kubectl(words ...string) string { return shell.Kubectl(p.Tool, words...) }

// kubectlOn is a command that acts on one object.
func (p *pass) kubectlOn(verb, key string, flags ...string) string {
	return p.kubectl(slices.Concat([]string{verb}, p.Words(key), flags)...)
}

func (p *pass) describeFix(shows string, o *cluster.Object) Fix {
	return harmlessFix(ViaAPI, "describe "+p.Name(o.Key), shows, p.kubectlOn("describe", o.Key))
}

func (p *pass) waitFix(o *cluster.Object, why string) Fix {
	minutes := 10 + int(p.graceLeft(o).Round(time.Minute).Minutes())
	return harmlessFix(ViaAPI, "wait for "+p.Name(o.Key), why, p.kubectlOn("wait", o.Key, "--for=delete", fmt.Sprintf("--timeout=%dm", minutes)))
}

func (p *pass) findServerFix(service registry.Ref) Fix {
	return harmlessFix(ViaAPI, "look for the server", "Shows what should be serving it. If that can be started or installed again, that is the whole fix.",
		p.kubectl("get", "services,pods", "-n", service.Namespace))
}

// explainCommand explains a key with the same --stuck-after as this run.
func (p *pass) explainCommand(key string) string {
	words := append([]string{"explain"}, p.Words(key)...)
	if p.StuckAfter != DefaultStuckAfter {
		words = append(words, "--stuck-after", p.StuckAfter.String())
	}
	return p.Tool + " " + shell.Join(words...)
}

// kubectlDelete does not wait, since what is being deleted here tends to hang.
func (p *pass) kubectlDelete(risk, key string) Fix {
	return remedy(ViaAPI, "delete "+p.Name(key), risk, p.kubectlOn("delete", key, "--wait=false")).requesting(forecast.Delete, p.Get(key))
}

func (p *pass) createNamespaceFix(risk, name string) Fix {
	return remedy(ViaAPI, "create the namespace "+name, risk, p.kubectl("create", "namespace", name))
}

// tool is a remedy that runs etcdrescue. It leaves out --yes, so that the plan is shown and confirmed.
func (p *pass) tool(action, risk, reason string, words ...string) Fix {
	return remedy(ViaEtcd, action, risk, p.Tool+" "+shell.Join(append(words, "--reason", reason)...))
}

func (p *pass) toolOn(action, risk, reason, command, key string, flags ...string) Fix {
	return p.tool(action, risk, reason, slices.Concat([]string{command}, p.Words(key), flags)...)
}

// removeFix is this tool's delete of one key, or of the content of a missing Namespace or CRD.
func (p *pass) removeFix(risk, reason, key string, flags ...string) Fix {
	change := forecast.Change{Sweep: true}
	if slices.Contains(flags, "--retain-volumes") {
		change.Retained = func(*cluster.Object) bool { return true }
	}
	if i := slices.Index(flags, "--fenced"); i >= 0 {
		change.Fenced = flags[i+1 : i+2]
	}
	if o := p.Get(key); o != nil {
		change.Removed = []*cluster.Object{o}
	} else {
		ref, _ := p.Store.Layout.Parse(key)
		change.Departed = []*cluster.Object{{Ref: ref}}
	}
	return p.toolOn("remove "+p.Name(key)+" from etcd", risk, reason, "delete", key, flags...).causing(change)
}

// removeAllFix is this tool's bulk delete of the objects of a resource that selects accepts.
func (p *pass) removeAllFix(risk, reason string, resource registry.Resource, selects func(*cluster.Object) bool, flags ...string) Fix {
	fix := p.tool("remove "+string(resource)+" from etcd", risk, reason, append([]string{"delete", string(resource)}, flags...)...)
	removed := cluster.Where(p.All(resource), selects)
	// Nothing follows from the end of an Event, so those beyond what a fix lists are only counted.
	if resource == registry.Events && len(removed) > listedEffects {
		removed, fix.MoreEffects = removed[:listedEffects], len(removed)-listedEffects
	}
	return fix.causing(forecast.Change{Sweep: true, Removed: removed})
}

// restoreFixes offer a missing object back from etcd's own history, while that still holds it.
func (p *pass) restoreFixes(key string) []Fix {
	revision := p.LastSeen(key)
	if revision == 0 {
		return nil
	}
	// The content of a Namespace or CRD is still there and may have changed since, which the guard conflict would object to.
	return []Fix{p.restoreFix("Brings it back as it was just before it went, and leaves alone all that exists.", "removed by mistake", key, revision, "--accept", "conflict")}
}

func (p *pass) restoreFix(risk, reason, key string, revision int64, flags ...string) Fix {
	if p.Status.Live() {
		risk += " Do it soon: the API server compacts that revision away within minutes."
	} else {
		risk += " If live etcd has compacted that revision, add --from and this snapshot."
	}
	return p.toolOn("restore "+p.Name(key), risk, reason, "restore", key, append([]string{"--revision", strconv.FormatInt(revision, 10)}, flags...)...)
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

func (p *pass) jsonPatch(action, risk, key string, ops ...patchOp) Fix {
	patch, _ := json.Marshal(ops)
	return remedy(ViaAPI, action, risk, p.kubectlOn("patch", key, "--type=json", "-p", string(patch)))
}

func (p *pass) mergePatch(action, risk, key, patch string) Fix {
	return remedy(ViaAPI, action, risk, p.kubectlOn("patch", key, "--type=merge", "-p", patch))
}
