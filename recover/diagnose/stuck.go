package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// stuckFinding builds the part of a finding that all stuck objects share. It also returns the object's holders.
func (p *pass) stuckFinding(o *cluster.Object) (*Finding, []*cluster.Object) {
	holders := p.holders(o)
	f := &Finding{BlockedBy: keys(holders), Fixes: p.stuckFixes(o, holders)}
	f.Evidence = slices.Concat([]string{p.deletionEvidence(o)}, describeFinalizers(o.Finalizers, o.Deletion.Managers))
	var causes []string
	if own := p.ownFinalizers(o); len(own) > 0 {
		causes = append(causes, "the finalizer "+strings.Join(own, " and "))
	}
	if len(holders) > 0 {
		causes = append(causes, p.Some(holders))
	}
	f.Summary = "Terminating for " + p.since(o.Deletion.Deadline)
	switch {
	case p.onlyWaits(o):
		f.Severity = Note
		f.Summary += ", but it only waits for pods that are still shutting down."
	case p.inOwnerCycle(o):
		f.Summary += ", " + p.describeCycle(o) + "."
		if others := slices.DeleteFunc(p.ownFinalizers(o), func(name string) bool { return name == finalizer.Foreground }); len(others) > 0 {
			f.Summary += " It also has the finalizer " + strings.Join(others, " and ") + "."
		}
	case len(causes) > 0:
		f.Summary += ", held by " + strings.Join(causes, ", and by ") + "."
	default:
		f.Summary += " with no finalizer left: the API server finishes a deletion only during a request."
		f.Fixes = append(f.Fixes, p.kubectlDelete("Asks again, which lets the API server finish.", o.Key))
	}
	if o.Deletion.Grace < 0 {
		f.Summary += " " + negativeGrace(o)
	}
	if job := p.JobOf(o); job != nil && o.HasFinalizer(finalizer.JobTracking) {
		f.Evidence = append(f.Evidence, p.listed("to be counted in the status of", []*cluster.Object{job})...)
	}
	if f.Severity != Note {
		p.addSuspects(f, o)
		f.Fixes = append(f.Fixes, p.cancelFixes(o)...)
	}
	return f, holders
}

// ownFinalizers are those that wait for a controller rather than for another object.
func (p *pass) ownFinalizers(o *cluster.Object) []string {
	return slices.DeleteFunc(slices.Clone(o.Finalizers), func(name string) bool { return p.waitsForObjects(o, name) })
}

func negativeGrace(o *cluster.Object) string {
	return fmt.Sprintf("Its deletionGracePeriodSeconds is negative (%d), which older API servers store and then never get past.", int64(o.Deletion.Grace.Seconds()))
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

// userFixes offer to delete what keeps an object in use, such as the pods of a claim. No controller will delete those.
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

// finalizerFixes remove each finalizer that waits for a controller rather than for another object.
// They come last finalizer first, so that each one's position still holds when they are run in turn.
func (p *pass) finalizerFixes(o *cluster.Object) (fixes []Fix) {
	for i, name := range slices.Backward(o.Finalizers) {
		if p.waitsForObjects(o, name) {
			continue
		}
		risk := fmt.Sprintf("Removes the finalizer %s without its clean-up: %s.", name, FinalizerLeak(name))
		if name == finalizer.Foreground && p.inOwnerCycle(o) {
			risk = "Breaks the cycle: it no longer waits for its dependents, which the garbage collector still deletes."
		}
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

// cancelFixes offer to keep an object that is being deleted, by cancelling its deletion or that of its Namespace or CRD.
func (p *pass) cancelFixes(o *cluster.Object) []Fix {
	o = p.deletionToCancel(o)
	if o == nil {
		return nil
	}
	fix := p.toolOn("cancel the deletion of "+p.Name(o.Key), "For a deletion that was a mistake: keeps the object. What has already been cleaned up does not return.",
		"deleted by mistake", "cancel-delete", o.Key).requesting(forecast.Cancel, o)
	fix.Role = Cancel
	return []Fix{fix}
}

// deletionToCancel is the object whose deletion must be cancelled to keep o, or nil if cancelling would not keep it.
func (p *pass) deletionToCancel(o *cluster.Object) *cluster.Object {
	for _, container := range p.terminatingNamespaceOrCRD(o) {
		if container.Fault == nil {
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
