package forecast

import "github.com/etcdrescue/etcdrescue/recover/cluster"

// hold is a condition that lasts while any of some objects is there. The zero value holds nothing.
type hold struct {
	by []*cluster.Object
	// while, if set, picks those that count. Once false of an object, it must stay false.
	while func(*cluster.Object) bool
	// what names the obstacle, if the object's name does not.
	what string
}

// indefinitely is a hold that nothing in Kubernetes ends.
func indefinitely(o *cluster.Object, what string) hold {
	return hold{by: []*cluster.Object{o}, what: what}
}

// wait is something that happens when its holds have ended.
type wait struct {
	subject *cluster.Object
	holds   []hold
	then    func()
	over    bool
}

// waits holds the waits that have not ended. Each is parked on the first object that holds it, and is looked at again only when
// something happens to that object. So no holder is checked twice after it has let go.
type waits struct {
	parkedOn map[*cluster.Object][]*wait
	parked   []*wait
}

// await calls then once nothing holds the subject. In the second round that is at once.
func (r *run) await(subject *cluster.Object, holds []hold, then func()) {
	w := &wait{subject: subject, holds: holds, then: then}
	if r.later {
		r.assumeEnded(w)
	} else if !r.advance(w) {
		r.parked = append(r.parked, w)
	}
}

// holder drops the holds that have ended, and returns the first object that still holds, or nil.
func (r *run) holder(w *wait) *cluster.Object {
	for ; len(w.holds) > 0; w.holds = w.holds[1:] {
		for h := &w.holds[0]; len(h.by) > 0; h.by = h.by[1:] {
			if o := h.by[0]; r.present(o) && (h.while == nil || h.while(o)) {
				return o
			}
		}
	}
	return nil
}

func (r *run) advance(w *wait) (over bool) {
	holder := r.holder(w)
	if holder == nil {
		w.over = true
		w.then()
		return true
	}
	if r.parkedOn == nil {
		r.parkedOn = map[*cluster.Object][]*wait{}
	}
	r.parkedOn[holder] = append(r.parkedOn[holder], w)
	return false
}

// wake looks again at what an object holds, after something has happened to it.
func (r *run) wake(o *cluster.Object) {
	parked := r.parkedOn[o]
	delete(r.parkedOn, o)
	for _, w := range parked {
		if !w.over {
			r.advance(w)
		}
	}
}

// endWaits starts the second round, which supposes that every wait ends. It first records what each was waiting for, because
// ending one wait can release another.
func (r *run) endWaits() {
	for _, w := range r.parked {
		if !w.over {
			r.recordHolder(w)
		}
	}
	for _, w := range r.parked {
		if !w.over {
			r.assumeEnded(w)
		}
	}
	r.drain()
}

func (r *run) assumeEnded(w *wait) {
	r.recordHolder(w)
	w.over = true
	w.then()
}

// recordHolder notes what a wait's subject is waiting for, unless that is known already.
func (r *run) recordHolder(w *wait) {
	f := r.fate(w.subject)
	if f.heldBy != "" {
		return
	}
	if holder := r.holder(w); holder != nil {
		f.heldBy = w.holds[0].what
		if f.heldBy == "" {
			f.heldBy = r.index.Name(holder.Key)
		}
	}
}
