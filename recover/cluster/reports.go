package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
)

// MaxReportAge is how far from the cluster's time a node report may be. etcd's history is at least as long, and
// so shows the pods that have ended since.
const MaxReportAge = 5 * time.Minute

// Reports are node reports that have been matched with a cluster.
type Reports struct {
	machines map[string]*Machine
	// Caveats say which reports prove nothing, and what the others lack.
	Caveats []string
}

// Machine is a fresh report of one of the cluster's nodes.
type Machine struct {
	*node.Report
	// Name is the Node's, which may not be the one in the report.
	Name string
	// Strays are the pods on the machine, other than static ones, that have no record in etcd.
	Strays []*node.Pod

	// skew is how far its clock is ahead of the cluster's.
	skew time.Duration
}

// MatchReports keeps the newest report of each node that is fresh, and of this cluster.
func (x *Index) MatchReports(ctx context.Context, reports []*node.Report) (*Reports, error) {
	matched := &Reports{machines: map[string]*Machine{}}
	for _, report := range reports {
		m, flaw := x.matchReport(report)
		if flaw != "" {
			matched.Caveats = append(matched.Caveats, fmt.Sprintf("The node report of %s proves nothing, and is ignored: %s.", report.Node, flaw))
		} else if other := matched.machines[m.Name]; other == nil || other.Taken.Before(m.Taken) {
			matched.machines[m.Name] = m
		}
	}
	for _, m := range matched.all() {
		if len(m.Gaps) > 0 {
			matched.Caveats = append(matched.Caveats, fmt.Sprintf("The node report of %s cannot prove that a pod has stopped, as it could not read %s.",
				m.Name, strings.Join(m.Gaps, "; nor ")))
		}
		if err := x.findStrays(ctx, m); err != nil {
			return nil, err
		}
	}
	return matched, nil
}

func (r *Reports) all() []*Machine {
	if r == nil {
		return nil
	}
	return slices.SortedFunc(maps.Values(r.machines), func(a, b *Machine) int { return strings.Compare(a.Name, b.Name) })
}

func (x *Index) matchReport(report *node.Report) (m *Machine, flaw string) {
	m = &Machine{Report: report, Name: report.Node}
	sameBoot := func(o *Object) bool {
		return o.Node() != nil && report.BootID != "" && o.Node().BootID == report.BootID
	}
	// Nodes that are containers on one machine share its boot ID.
	renamed := Where(x.All(registry.Nodes), func(o *Object) bool {
		return sameBoot(o) && report.MachineID != "" && o.Node().MachineID == report.MachineID
	})
	switch named := x.Find(NodeRef(report.Node)); {
	case named != nil && !sameBoot(named):
		return nil, "its boot ID is not that of the Node, so it is from another machine, or the kubelet has not reported since a restart"
	case named != nil:
	case len(renamed) == 1:
		m.Name = renamed[0].Name
	case !x.knowsContentOf(report):
		return nil, "this cluster has no such Node, and none of its pods or volumes"
	}
	if beat := detailOf[heartbeat](x.nodeLease(m.Name)); beat != nil && !beat.written.IsZero() && !beat.renewed.IsZero() {
		// The API server's stamp has whole seconds, and comes a moment later.
		m.skew = beat.renewed.Sub(beat.written).Truncate(5 * time.Second)
	}
	if age := x.Clock.Now.Sub(m.At()); age.Abs() > MaxReportAge {
		return nil, fmt.Sprintf("it was taken at %s, which is %s from the cluster's time", report.Taken.Format(time.RFC3339), duration.HumanDuration(age.Abs()))
	}
	return m, ""
}

// knowsContentOf reports whether the cluster has any pod or volume in a report. That shows the machine
// to be one of this cluster's even though its Node has been deleted.
func (x *Index) knowsContentOf(report *node.Report) bool {
	return slices.ContainsFunc(x.PodsOn(report.Node), func(o *Object) bool {
		return slices.ContainsFunc(report.Pods, func(pod node.Pod) bool { return pod.UID == o.UID })
	}) || slices.ContainsFunc(report.Mounts(), func(mount node.Mount) bool { return x.VolumeAt(mount) != nil })
}

// VolumeAt finds the PersistentVolume that a CSI mount belongs to, or nil.
func (x *Index) VolumeAt(mount node.Mount) *Object {
	return x.byUniqueName[mount.UniqueName()]
}

func (x *Index) findStrays(ctx context.Context, m *Machine) error {
	known := map[types.UID]bool{}
	for _, o := range x.PodsOn(m.Name) {
		known[o.UID] = true
	}
	running, someUnreadable := map[string]bool{}, slices.ContainsFunc(x.All(registry.Pods), (*Object).Opaque)
	for i := range m.Pods {
		pod := &m.Pods[i]
		record := x.Find(PodRef(pod))
		unreadable := (record != nil && record.Opaque()) || (pod.Name == "" && someUnreadable)
		// A snapshot cannot know the pods that came after it.
		later := len(pod.Running) > 0 && !x.Status.Live() &&
			!slices.ContainsFunc(pod.Running, func(c node.Container) bool { return m.ClusterTime(c.Started).Before(x.Clock.Now) })
		if pod.Static || known[pod.UID] || unreadable || later || (record != nil && record.UID == pod.UID) {
			continue
		}
		m.Strays = append(m.Strays, pod)
		if len(pod.Running) > 0 {
			running[x.Key(PodRef(pod))] = true
		}
	}
	ended, err := x.podsSeenToEnd(ctx, running)
	m.Strays = slices.DeleteFunc(m.Strays, func(pod *node.Pod) bool { return len(pod.Running) > 0 && ended[pod.UID] })
	return err
}

// podsSeenToEnd finds, in the history of some keys, the pods whose kubelet has confirmed that they stopped.
func (x *Index) podsSeenToEnd(ctx context.Context, keys map[string]bool) (map[types.UID]bool, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	sorted, ended := slices.Sorted(maps.Keys(keys)), map[types.UID]bool{}
	span := etcdstore.Span{From: sorted[0], To: etcdstore.Only(sorted[len(sorted)-1]).To}
	oldest, err := x.Store.Source.Oldest(ctx)
	if err == nil {
		err = x.Store.History(ctx, span, oldest, func(e etcdstore.Event) error {
			if keys[e.Key] && !e.Deleted {
				o := Read(ctx, x.Store, e.KeyValue)
				ended[o.UID] = o.seemsStopped()
			}
			return nil
		})
	}
	if errors.Is(err, etcdstore.ErrCompacted) {
		return nil, nil // without history, the pods count as running, which is what the report says
	}
	return ended, err
}

// PodRef is where a node's pod has, or had, its record.
func PodRef(pod *node.Pod) registry.Ref {
	return registry.Ref{Resource: registry.Pods, Namespace: pod.Namespace, Name: pod.Name}
}

// WithReports returns a copy of the index that also knows the reports. They may have been matched with an earlier revision.
func (x *Index) WithReports(reports *Reports) *Index {
	informed := *x
	informed.reports = reports
	return &informed
}

// Machines lists the nodes that have a fresh report.
func (x *Index) Machines() []*Machine { return x.reports.all() }

// Machine is nil for a node without a fresh report.
func (x *Index) Machine(name string) *Machine {
	if x.reports == nil {
		return nil
	}
	return x.reports.machines[name]
}

// ReportCaveats say which node reports prove nothing, and what the others lack.
func (x *Index) ReportCaveats() []string {
	if x.reports == nil {
		return nil
	}
	return x.reports.Caveats
}

// ClusterTime converts a time from the machine's clock.
func (m *Machine) ClusterTime(t time.Time) time.Time { return t.Add(-m.skew) }

// At is when the report was taken, by the cluster's clock.
func (m *Machine) At() time.Time { return m.ClusterTime(m.Taken) }

// Pod is the report's entry for a pod in etcd. It is empty if there is no report, or the report does not list the pod.
func (m *Machine) Pod(o *Object) *node.Pod {
	if m != nil {
		if i := slices.IndexFunc(m.Pods, func(pod node.Pod) bool { return pod.UID == o.UID }); i >= 0 {
			return &m.Pods[i]
		}
	}
	return &node.Pod{}
}

// ShowsStopped reports whether the report proves that a pod has stopped. Of a pod that was not yet
// being deleted it proves no such thing, as the kubelet may have started it since.
func (m *Machine) ShowsStopped(o *Object) bool {
	return m != nil && len(m.Gaps) == 0 && !o.IsMirror() && len(m.Pod(o).Running) == 0 &&
		o.Deletion != nil && !m.At().Before(o.Deletion.Requested())
}

// Clears reports whether the report proves that a pod has stopped and is unmounted. Only the kubelet's own view of the mounts shows that.
func (m *Machine) Clears(o *Object) bool {
	return m.ShowsStopped(o) && m.Kubelet != nil && len(m.Pod(o).Mounts) == 0
}
