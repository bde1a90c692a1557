package rig

import (
	"context"
	"errors"
	"log"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

const (
	nodeLeaseNamespace = corev1.NamespaceNodeLease
	heartbeatInterval  = 2 * time.Second
	// nodeGrace is how long a stopped node takes to become unreachable. Should a stall outlast it, the
	// next heartbeat mends the node, long before its pods' default toleration of five minutes ends.
	nodeGrace = 20 * time.Second
)

// AddNode registers a Ready node and keeps its heartbeat going.
func (c *Cluster) AddNode(name string) {
	c.t.Helper()
	create(c, c.Kube.CoreV1().Nodes(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:        name,
			Labels:      map[string]string{corev1.LabelHostname: name},
			Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
		},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{readyCondition(time.Now())}},
	})
	c.ResumeNode(name)
}

// StopNode silences a node: once it returns, the rig writes nothing more on the node's behalf.
// The controllers notice about 20 seconds later.
func (c *Cluster) StopNode(name string) {
	c.nodes.update(name, func(node *nodeState) { node.live = false })
}

// ResumeNode makes a node Ready and keeps it so. It also adopts a node that came from a snapshot.
func (c *Cluster) ResumeNode(name string) {
	c.t.Helper()
	c.nodes.update(name, func(node *nodeState) { node.live = true })
	eventually(c.t, "a heartbeat of "+name, func(ctx context.Context) error { return c.nodes.heartbeat(ctx, name) })
}

// SkewNode sets a node's clock ahead of the real one, or behind it if skew is negative.
func (c *Cluster) SkewNode(name string, skew time.Duration) {
	c.t.Helper()
	c.nodes.update(name, func(node *nodeState) {
		node.clockWentBack = node.clockWentBack || skew < node.skew
		node.skew = skew
	})
	eventually(c.t, "a heartbeat of "+name, func(ctx context.Context) error { return c.nodes.heartbeat(ctx, name) })
}

type nodeState struct {
	live          bool
	skew          time.Duration
	clockWentBack bool
}

// nodeFleet plays the kubelets of nodes that have no machine.
type nodeFleet struct {
	kube kubernetes.Interface
	log  *log.Logger

	// acting is held for reading during each write for a node, so that update waits for those.
	acting sync.RWMutex
	nodes  map[string]nodeState

	kubelet sync.Once
	loops   sync.WaitGroup
	done    chan struct{}
}

func startFleet(t testing.TB, kube kubernetes.Interface, logPath string) *nodeFleet {
	t.Helper()
	file, err := os.Create(logPath)
	must(t, err)
	f := &nodeFleet{kube: kube, log: log.New(file, "", log.Ltime), nodes: map[string]nodeState{}, done: make(chan struct{})}
	t.Cleanup(func() {
		close(f.done)
		f.loops.Wait()
		must(t, file.Close())
		logTailOnFailure(t, logPath)
	})
	f.repeat(heartbeatInterval, func(ctx context.Context) error {
		var errs []error
		for _, name := range f.live() {
			errs = append(errs, f.heartbeat(ctx, name))
		}
		return errors.Join(errs...)
	})
	return f
}

// repeat only logs errors: tests stop servers and break objects on purpose, and a real node retries too.
func (f *nodeFleet) repeat(interval time.Duration, step func(context.Context) error) {
	f.loops.Go(func() {
		for {
			select {
			case <-f.done:
				return
			case <-time.After(interval):
			}
			ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
			if err := step(ctx); err != nil {
				f.log.Print(err)
			}
			cancel()
		}
	})
}

func (f *nodeFleet) update(name string, change func(*nodeState)) {
	f.acting.Lock()
	defer f.acting.Unlock()
	node := f.nodes[name]
	change(&node)
	f.nodes[name] = node
}

func (f *nodeFleet) live() []string {
	f.acting.RLock()
	defer f.acting.RUnlock()
	var names []string
	for name, node := range f.nodes {
		if node.live {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// ifLive runs action on a node's behalf, unless the node is silent.
func (f *nodeFleet) ifLive(name string, action func(nodeState) error) error {
	f.acting.RLock()
	defer f.acting.RUnlock()
	if node := f.nodes[name]; node.live {
		return action(node)
	}
	return nil
}

func (f *nodeFleet) heartbeat(ctx context.Context, name string) error {
	return f.ifLive(name, func(state nodeState) error {
		node, err := f.kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		now := time.Now().Add(state.skew)
		if err := f.renewLease(ctx, node, now); err != nil {
			return err
		}
		ready := readyCondition(now)
		if i := slices.IndexFunc(node.Status.Conditions, isReady); i >= 0 {
			// The node controller ignores a Lease that is older than one it has seen, but not a status.
			if !state.clockWentBack {
				return nil
			}
			ready.LastTransitionTime = node.Status.Conditions[i].LastTransitionTime
		}
		node.Status.Conditions = []corev1.NodeCondition{ready}
		_, err = f.kube.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
		return err
	})
}

func (f *nodeFleet) renewLease(ctx context.Context, node *corev1.Node, now time.Time) error {
	leases := f.kube.CoordinationV1().Leases(nodeLeaseNamespace)
	lease, err := leases.Get(ctx, node.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		// An update creates a Lease that does not exist.
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}
	} else if err != nil {
		return err
	}
	lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
	lease.Spec = coordinationv1.LeaseSpec{
		HolderIdentity:       &node.Name,
		LeaseDurationSeconds: new(int32(40)),
		RenewTime:            &metav1.MicroTime{Time: now},
	}
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	return err
}

func isReady(condition corev1.NodeCondition) bool {
	return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
}

func readyCondition(now time.Time) corev1.NodeCondition {
	return corev1.NodeCondition{
		Type:               corev1.NodeReady,
		Status:             corev1.ConditionTrue,
		Reason:             "KubeletReady",
		LastHeartbeatTime:  metav1.NewTime(now),
		LastTransitionTime: metav1.NewTime(now),
	}
}
