package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var controlPlaneDown = Check{
	Name:    "control-plane-down",
	Subject: "the component's Lease",
	When: "No API server has written for a minute, or the leader Lease of kube-controller-manager or kube-scheduler has gone unrenewed for that long and has expired. " +
		"It is the root cause of the deletions that wait for that component. See [the runbook](runbooks/dead-api-server.md).",
	Lookalike: "A component that keeps no Lease, as on a single k3s server, cannot be judged. One stopped API server among others is a note. A sandbox has no control plane.",
	run:       (*pass).checkControlPlane,
}

func (p *pass) checkControlPlane() (findings []Finding) {
	beats := p.Heartbeats()
	if p.Status.Sandbox || len(beats) == 0 {
		return nil
	}
	if !p.APIServerWrites() {
		return []Finding{p.reportAPIServerDown(beats)}
	}
	for _, beat := range beats {
		if !beat.Stopped {
			continue
		}
		f := Finding{
			Key: beat.Key, Evidence: []string{p.heartbeatEvidence(beat), "an API server is still writing to etcd"},
			Fixes: []Fix{p.serviceLog(string(beat.Component), "a control-plane node")},
		}
		switch beat.Component {
		case cluster.ControllerManager:
			f.Summary = "kube-controller-manager has stopped, so no namespace is emptied, no garbage is collected and no volume is released."
			f.holdsUp, f.onlyRemedy = p.waitsForControllers, true
			f.BlockedBy = keys(p.nodesOutOfRange())
			f.Fixes = append(f.Fixes, p.restartControllersFix())
		case cluster.Scheduler:
			f.Summary = "kube-scheduler has stopped, so new pods stay Pending."
		case cluster.APIServer:
			f.Severity, f.Summary = Note, "One API server has stopped, or has been replaced, and another runs. Its Lease goes an hour after its last renewal."
		}
		findings = append(findings, f)
	}
	return findings
}

// reportAPIServerDown gives one finding for the whole control plane, as the other components renew their Leases through the API server.
func (p *pass) reportAPIServerDown(beats []cluster.Heartbeat) Finding {
	f := Finding{
		Key:     beats[0].Key,
		Summary: fmt.Sprintf("No API server has written to etcd for %s, so nothing in the cluster moves.", p.since(p.Clock.Heartbeat)),
		Fixes:   []Fix{p.serviceLog(string(cluster.APIServer), "a control-plane node")},
		holdsUp: func(other Finding) bool {
			o := p.Get(other.Key)
			return (o != nil && o.Deletion != nil) || p.waitsForControllers(other)
		},
	}
	for _, beat := range beats {
		f.Evidence = append(f.Evidence, p.heartbeatEvidence(beat))
	}
	f.Evidence = append(f.Evidence, "by this machine's clock it is "+p.Clock.Now.Format(time.RFC3339))
	if i := slices.IndexFunc(beats, func(b cluster.Heartbeat) bool { return b.Component == cluster.APIServer }); i >= 0 {
		f.Key = beats[i].Key
	} else {
		f.Summary = fmt.Sprintf("The control plane has shown no sign of life for %s. Either the API server has stopped, or every component that renews a Lease has.", p.since(p.Clock.Heartbeat))
		f.Fixes = append(f.Fixes, p.serviceLog(string(beats[0].Component), "a control-plane node"))
	}
	switch {
	case p.Status.NoQuorum:
		f.BlockedBy = []string{DatastoreKey}
	case slices.Contains(p.Status.Alarms, etcdstore.AlarmNoSpace):
		for _, full := range p.checkSpace() {
			f.BlockedBy = append(f.BlockedBy, full.Key)
		}
	}
	return f
}

func (p *pass) heartbeatEvidence(beat cluster.Heartbeat) string {
	return fmt.Sprintf("%s last renewed its Lease at %s, %s ago", beat.Component, beat.Last.Format(time.RFC3339), p.since(beat.Last))
}

// restartControllersFix stops the container of a static pod, which the kubelet then starts again.
func (p *pass) restartControllersFix() Fix {
	command := p.distribution().Restart(controllerManager)
	risk := "Run it on each control-plane node, once the cause in its log is fixed. The kubelet starts it again, unless its manifest is gone."
	if p.distribution().InOneService() {
		risk = "Run it on each server in turn, once the cause in its log is fixed. That server's API is down meanwhile."
	}
	fix := remedy(ViaNode, "restart "+controllerManager, risk+" Every deletion that has been waiting then goes on.", command)
	fix.change = func() (change forecast.Change) {
		for _, o := range p.Objects() {
			if o.Deletion != nil && needsControllers(o) {
				change.Requests = append(change.Requests, forecast.Request{Verb: forecast.Resume, Object: o})
			}
		}
		return change
	}
	return fix
}

// controllersStopped and controllersRun are both false if kube-controller-manager keeps no Lease.
func (p *pass) controllersStopped() bool { return p.controllers != nil && p.controllers.Stopped }

func (p *pass) controllersRun() bool { return p.controllers != nil && !p.controllers.Stopped }

func controllersHeartbeat(index *cluster.Index) *cluster.Heartbeat {
	for _, beat := range index.Heartbeats() {
		if beat.Component == cluster.ControllerManager && !index.Status.Sandbox {
			return &beat
		}
	}
	return nil
}

// waitsForControllers reports whether kube-controller-manager would clear a finding, or has a part in that.
func (p *pass) waitsForControllers(f Finding) bool {
	if slices.Contains([]CheckName{namespaceStuck.Name, ownerMissing.Name, podOrphaned.Name, quotaStale.Name}, f.Check) {
		return true
	}
	o := p.Get(f.Key)
	return o != nil && o.Deletion != nil && needsControllers(o)
}

func needsControllers(o *cluster.Object) bool {
	return o.Resource == registry.Namespaces || slices.ContainsFunc(o.Finalizers, finalizer.OfControllerManager)
}
