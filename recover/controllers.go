package recover

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/pause"
)

const (
	// renewalsWanted is 2 because a paused kube-controller-manager renews its Lease as soon as it wakes. Only by the second
	// renewal have its caches had time to catch up.
	renewalsWanted = 2
	leasePoll      = 200 * time.Millisecond
	// defaultLeaseDuration is kube-controller-manager's own, for a Lease that cannot be read.
	defaultLeaseDuration = 15 * time.Second
	// maxLeaseSilence limits the wait for a renewal, however long the Lease says that it lasts.
	maxLeaseSilence = time.Minute
)

var controllersLease = registry.Ref{Resource: registry.Leases, Namespace: "kube-system", Name: "kube-controller-manager"}

// controllerWatch follows kube-controller-manager's leader Lease, the only sign in etcd that controllers are running.
type controllerWatch struct {
	source etcdstore.Source
	key    string
	// seen is the Lease as last read, or nil if there is none.
	seen *etcdstore.KeyValue
	// lastRenewal is when the Lease was last renewed. If limit passes without another renewal, its holder is taken to have exited.
	lastRenewal time.Time
	limit       time.Duration
}

func (o *operation) watchControllers(ctx context.Context) *controllerWatch {
	w := &controllerWatch{source: o.store.Source, key: o.index.Key(controllersLease), lastRenewal: time.Now(), limit: defaultLeaseDuration}
	object := o.index.Get(w.key)
	if object == nil {
		return w
	}
	w.seen = &etcdstore.KeyValue{ModRevision: object.ModRevision}
	kv, err := o.index.Store.Get(ctx, w.key)
	if err != nil || kv == nil {
		return w // it is then taken to have just been renewed, which errs on the side of waiting
	}
	var lease coordinationv1.Lease
	if value, err := o.index.Store.Read(ctx, *kv); err != nil || value.Into(&lease) != nil {
		return w
	}
	if seconds := lease.Spec.LeaseDurationSeconds; seconds != nil {
		w.limit = min(time.Duration(*seconds)*time.Second, maxLeaseSilence)
	}
	// renewTime comes from another machine's clock, so it is not trusted if the Lease has been written since the plan was shown.
	if renewed := lease.Spec.RenewTime; renewed != nil && renewed.Time.Before(w.lastRenewal) && (o.Approval != nil || object.ModRevision <= o.approved.Revision) {
		w.lastRenewal = renewed.Time
	}
	return w
}

// poll reports whether it could read the Lease, and whether that has been renewed since the last read.
func (w *controllerWatch) poll(ctx context.Context) (read, renewed bool) {
	view, err := w.source.View(ctx, 0)
	if err != nil {
		return false, false
	}
	kv, err := view.Get(ctx, w.key)
	if err != nil || kv == nil {
		return false, false
	}
	renewed = kv.ModRevision != w.seen.ModRevision
	if renewed {
		w.lastRenewal = time.Now()
	}
	w.seen = kv
	return true, renewed
}

// await waits until the Lease has been renewed twice from now on, and least has passed. It reports false if there is no Lease, if
// the Lease is silent for longer than its limit, or if ctx ends. Each call looks at the Lease afresh.
func (w *controllerWatch) await(ctx context.Context, least time.Duration) (seen bool) {
	if w.seen == nil {
		pause.For(ctx, least)
		return false
	}
	earliest := time.Now().Add(least)
	// The first read may show a renewal from before the write, which does not count.
	for renewals, counting := 0, false; ; {
		read, renewed := w.poll(ctx)
		if renewed && counting {
			renewals++
		}
		counting = counting || read
		switch {
		case renewals >= renewalsWanted:
			return pause.For(ctx, time.Until(earliest))
		case time.Since(w.lastRenewal) > w.limit && !time.Now().Before(earliest), !pause.For(ctx, leasePoll):
			return false
		}
	}
}

// settle gives controllers time to react to what has been written. If reliedOn is set, what follows depends on their having seen
// it, so settle also waits for evidence that they are running.
func (o *operation) settle(ctx context.Context, controllers *controllerWatch, reliedOn bool) error {
	o.step("letting controllers react")
	o.unsettled = false
	switch {
	case !reliedOn:
		pause.For(ctx, o.Settle)
	case controllers.await(ctx, o.Settle) || ctx.Err() != nil:
	case controllers.seen == nil:
		o.addNote("kube-controller-manager holds no Lease here, so there is no evidence that controllers have seen this. The run only paused for --settle (%s).", o.Settle)
	default:
		o.addNote("kube-controller-manager is not renewing its Lease, so there is no evidence that controllers have seen this. Once they run, check the result with scan.")
	}
	return ctx.Err()
}
