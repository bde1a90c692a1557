package forecast

import (
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

const byTokenController = "the token controller deletes a token that has no ServiceAccount"

// tokens deletes a token Secret whose ServiceAccount is gone, or has another UID.
var tokens = rule{
	written: func(r *run, old, o *cluster.Object) {
		if o.Token() != nil && !r.hasAccount(o) && (old.Token() == nil || *old.Token() != *o.Token()) {
			r.delete(o, nil, byTokenController)
		}
	},
	gone: func(r *run, o *cluster.Object) {
		if o.Resource != registry.ServiceAccounts || o.Key == "" {
			return
		}
		for _, secret := range r.tokensOf(o.Ref) {
			if !r.hasAccount(secret) {
				r.take(secret, o, byTokenController)
			}
		}
	},
	needs: func(o *cluster.Object) []registry.Ref {
		if o.Token() != nil {
			return []registry.Ref{o.Account()}
		}
		return nil
	},
}

func (r *run) hasAccount(secret *cluster.Object) bool {
	account, uid := r.index.Find(secret.Account()), secret.Token().AccountUID
	return r.present(account) && (uid == "" || account.Opaque() || uid == account.UID)
}

func (l *lookups) tokensOf(account registry.Ref) []*cluster.Object {
	return l.tokens.get(account, func(add func(registry.Ref, *cluster.Object)) {
		for _, o := range l.index.All(registry.Secrets) {
			if o.Token() != nil {
				add(o.Account(), o)
			}
		}
	})
}
