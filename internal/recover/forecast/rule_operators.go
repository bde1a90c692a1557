package forecast

import (
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// operators stands for the controllers behind the finalizers that no other rule follows. Such a finalizer is there so that its
// controller can tear down what the object stands for, and putting the object back does not rebuild that.
var operators = rule{
	marked: func(r *run, o *cluster.Object) {
		if r.peek(o).removed {
			return
		}
		for _, name := range r.fate(o).finalizers {
			if r.isOperators(o, name) {
				r.sayIrreversible(Unknown, "The controller behind the finalizer "+name+" may destroy what it manages for ", o, ", in the cluster or outside it.")
			}
		}
	},
	written: func(r *run, old, o *cluster.Object) {
		if old != nil || o.Deletion != nil {
			return
		}
		for _, name := range o.Finalizers {
			if r.isOperators(o, name) {
				r.say(Unknown, "If the finalizer "+name+" ran when ", o, " went, what its controller managed may be gone, or be made anew, empty.")
			}
		}
	},
}

func (r *run) isOperators(o *cluster.Object, name string) bool {
	return r.ruleFor(o, name) == nil && !finalizer.OfControllerManager(name)
}
