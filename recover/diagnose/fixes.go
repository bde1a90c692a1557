package diagnose

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/internal/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

// look is a fix that changes nothing.
func look(via Via, action, shows, command string) Fix {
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

func kubectl(words ...string) string { return "kubectl " + shell.Join(words...) }

// kubectlOn is a command that acts on one object.
func (p *pass) kubectlOn(verb, key string, flags ...string) string {
	return kubectl(slices.Concat([]string{verb}, p.Words(key), flags)...)
}

func (p *pass) describeFix(shows string, o *cluster.Object) Fix {
	return look(ViaAPI, "describe "+p.Name(o.Key), shows, p.kubectlOn("describe", o.Key))
}

func (p *pass) waitFix(o *cluster.Object, why string) Fix {
	minutes := 10 + int(p.graceLeft(o).Round(time.Minute).Minutes())
	return look(ViaAPI, "wait for "+p.Name(o.Key), why, p.kubectlOn("wait", o.Key, "--for=delete", fmt.Sprintf("--timeout=%dm", minutes)))
}

func healServiceFix(service registry.Ref) Fix {
	return look(ViaAPI, "look for the server", "Shows what should be serving it. If that can be started or installed again, that is the whole fix.",
		kubectl("get", "services,pods", "-n", service.Namespace))
}

// kubectlDelete does not wait, since what is being deleted here tends to hang.
func (p *pass) kubectlDelete(risk, key string) Fix {
	return remedy(ViaAPI, "delete "+p.Name(key), risk, p.kubectlOn("delete", key, "--wait=false")).requesting(forecast.Delete, p.Get(key))
}

func createNamespaceFix(risk, name string) Fix {
	return remedy(ViaAPI, "create the namespace "+name, risk, kubectl("create", "namespace", name))
}

// tool is a change by this tool. It leaves out --yes, so that the plan is shown and confirmed.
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

// cancelFixes offer to keep an object that is being deleted, by cancelling the deletion that began it all.
func (p *pass) cancelFixes(o *cluster.Object) []Fix {
	if o = p.origin(o); o == nil {
		return nil
	}
	fix := p.toolOn("cancel the deletion of "+p.Name(o.Key), "For a deletion that was a mistake: keeps the object. What has already been cleaned up does not return.",
		"deleted by mistake", "cancel-delete", o.Key).requesting(forecast.Cancel, o)
	fix.Role = Cancel
	return []Fix{fix}
}

// origin is the object whose deletion must be cancelled to keep o, or nil if cancelling would not keep it.
func (p *pass) origin(o *cluster.Object) *cluster.Object {
	for _, container := range []*cluster.Object{p.Find(cluster.NamespaceRef(o.Namespace)), p.Find(cluster.DefinitionRef(o.Resource))} {
		if container != nil && container.Deletion != nil && container.Fault == nil {
			return container
		}
	}
	// A kubelet never starts a stopped pod again, and an attachment is made anew when it is needed.
	if o.Deletion == nil || o.Fault != nil || o.Resource == registry.Pods || o.Resource == registry.VolumeAttachments {
		return nil
	}
	kept := func(ref registry.Owner) bool {
		owner, gone := p.Owner(o, ref)
		return !gone && (owner == nil || owner.Deletion == nil || !owner.HasFinalizer(finalizer.Foreground))
	}
	if len(o.Owners) > 0 && !slices.ContainsFunc(o.Owners, kept) {
		return nil // the garbage collector would delete it again; an owner that waits for it has a finding of its own
	}
	return o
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

// finalizerFixes remove each finalizer that waits for a controller rather than for another object.
// They come last finalizer first, so that each one's position still holds when they are run in turn.
func (p *pass) finalizerFixes(o *cluster.Object) (fixes []Fix) {
	for i, name := range slices.Backward(o.Finalizers) {
		if p.waitsForObjects(o, name) {
			continue
		}
		risk := fmt.Sprintf("Removes the finalizer %s without its clean-up: %s.", name, FinalizerLeak(name))
		action := "remove the finalizer " + name + " from " + p.Name(o.Key)
		byPatch := forecast.Change{Requests: []forecast.Request{{Verb: forecast.RemoveFinalizer, Object: o, Finalizer: name}}}
		inEtcd := byPatch
		if state := o.NamespaceState(); len(o.Finalizers) == 1 && o.Deletion.Grace == 0 && (state == nil || len(state.Finalizers) == 0) {
			inEtcd = forecast.Change{Sweep: true, Removed: []*cluster.Object{o}}
		}
		fixes = append(fixes,
			remedy(ViaAPI, action, risk, p.kubectlOn("patch", o.Key, "--type=json", "-p", finalizer.RemovalPatch(i, name))).causing(byPatch),
			p.toolOn(action, "For when the API refuses the patch. "+risk, "its controller is gone", "remove-finalizer", o.Key, shell.Flag("--finalizer", name)...).causing(inEtcd))
	}
	return fixes
}

// stuckFixes are the steps that every stuck object shares, up to but not including its removal from etcd.
func (p *pass) stuckFixes(o *cluster.Object, holders []*cluster.Object) []Fix {
	fixes := []Fix{p.describeFix("Shows its events. If the controller that should finish it can be started again, that is the whole fix.", o)}
	if p.onlyWaits(o) && len(holders) > 0 {
		fixes[0] = p.waitFix(o, "It goes by itself once this is out of the way: "+p.Some(holders)+".")
	} else if len(holders) > 0 {
		fixes[0] = p.describeFix("Shows its events and conditions. It cannot go while this is in the way: "+p.Some(holders)+".", o)
	}
	return slices.Concat(fixes, p.userFixes(o), p.finalizerFixes(o))
}

// listedUsers bounds the users of one object that get a fix each.
const listedUsers = 10

// userFixes delete what keeps an object in use, as nothing else will.
func (p *pass) userFixes(o *cluster.Object) (fixes []Fix) {
	for _, name := range o.Finalizers {
		for _, user := range p.model.WaitsFor(o, name) {
			if user.Deletion != nil || user.Attachment() != nil || name == finalizer.DefinitionCleanup || len(fixes) == listedUsers {
				continue
			}
			risk := "Only if the deletion was meant: " + p.Name(user.Key) + " goes too, and any controller that owns it makes it again."
			switch {
			case user.Service() != nil:
				risk = "Only if the deletion was meant. Save its manifest first, and create it again without its clusterIP: it is unreachable meanwhile."
			case user.Pod() != nil && o.Claim() != nil, user.Claim() != nil && o.Volume() != nil:
				risk = "Only if the deletion was meant: the workload loses the volume."
			}
			fixes = append(fixes, p.kubectlDelete(risk, user.Key))
		}
	}
	return fixes
}
