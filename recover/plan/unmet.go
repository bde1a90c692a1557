package plan

import (
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Shortfall says how a key differs from what was asked for.
type Shortfall string

// The shortfalls. docs/safety.md says what each means.
const (
	Lost         Shortfall = "lost"
	Overwritten  Shortfall = "overwritten"
	DeletedAgain Shortfall = "deleted-again"
	Unreadable   Shortfall = "unreadable"
	NotApplied   Shortfall = "not-applied"
)

// Unmet is a key that is not as it was asked to be.
type Unmet struct {
	Key string    `json:"key"`
	Why Shortfall `json:"why"`
	// By names the other writer, where there is evidence of it.
	By string `json:"by,omitempty"`
}

// holdsData reports whether an object may hold something that a new one of its name would lack, such as a key or a password.
func holdsData(index *cluster.Index, o *cluster.Object) bool {
	if generated.IsRootCA(o) || o.Token() != nil {
		return false
	}
	return isStorage(o) || index.IsCustom(o.Resource)
}

// isStorage is true of the kinds in which operators keep their state, and for which no controller makes anything.
func isStorage(o *cluster.Object) bool {
	return o.Resource == registry.Secrets || o.Resource == registry.ConfigMaps || o.Resource == registry.Claims
}
