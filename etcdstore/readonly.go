package etcdstore

import "context"

// Leases is a source that knows its leases.
type Leases interface {
	// LeaseAlive reports whether keys can still be attached to a lease.
	LeaseAlive(ctx context.Context, lease int64) (bool, error)
}

// ReadOnly hides whatever a source has that could change it, and keeps its [Leases], [Limits] and [Replicated].
func ReadOnly(source Source) Source {
	type inspectable interface {
		Source
		Leases
		Limits
		Replicated
	}
	if server, ok := source.(inspectable); ok {
		return struct{ inspectable }{server}
	}
	return struct{ Source }{source}
}
