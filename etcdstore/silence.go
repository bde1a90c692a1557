package etcdstore

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"
)

// ErrNoAnswer means that an endpoint let the dial timeout pass.
var ErrNoAnswer = errors.New("no answer within the dial timeout")

// DialError means that no endpoint answered. [DialError.Health] says what can be seen all the same.
type DialError struct {
	// Config is what was tried.
	Config Config
	// failures has one error for each endpoint, in order.
	failures []error
}

func (e *DialError) Error() string { return errors.Join(e.Unwrap()...).Error() }

// Unwrap gives each endpoint's failure, and then the client's certificates that have expired.
func (e *DialError) Unwrap() []error { return append(slices.Clone(e.failures), e.Config.expired()...) }

// Silence is what can be seen of an etcd that does not answer.
type Silence struct {
	// Mute are the endpoints that take connections and then say nothing. Absent take none.
	// An endpoint that is in neither answers, but turns this client away or is not etcd.
	Mute, Absent []Port
}

// Folder is what a member's data folder tells, whether or not the member runs.
type Folder struct {
	Path string `json:"path"`
	// WAL is set if the WAL lies elsewhere.
	WAL       string `json:"wal,omitempty"`
	ClusterID uint64 `json:"-"`
	MemberID  uint64 `json:"-"`
	// Running means that a process has the database open.
	Running bool `json:"running"`
	// Term and Index are those of the WAL's last entry, and Committed is the last that a majority is known to have.
	Term      uint64 `json:"term"`
	Index     uint64 `json:"index"`
	Committed uint64 `json:"committed"`
	// LastKeys are the keys of the last committed requests to write, newest first. Written is when the WAL last grew.
	LastKeys []string  `json:"lastKeys"`
	Written  time.Time `json:"written"`
	// Broken says what would keep the member from starting. A running member's folder is not checked.
	Broken []string `json:"broken"`
	// Members have only the fields that a member list gives.
	Members []Member `json:"-"`
}

// Health tries the client ports, and the peer ports of the members that folder lists. folder may be nil.
func (e *DialError) Health(ctx context.Context, folder *Folder) *Health {
	h := e.Config.newHealth()
	h.Silence, h.Folder = &Silence{}, folder
	if folder != nil {
		h.Members = slices.Clone(folder.Members)
	}
	ports := make([]Port, len(e.failures))
	var running sync.WaitGroup
	for i, endpoint := range e.Config.Endpoints {
		running.Go(func() { ports[i] = probePort(ctx, e.Config.Via, e.Config.urlOf(endpoint), e.Config.dialTimeout()) })
	}
	h.ProbePeers(ctx)
	running.Wait()
	for i, port := range ports {
		h.addShown(port)
		if port.State != PortOpen {
			h.Silence.Absent = append(h.Silence.Absent, port)
		} else if errors.Is(e.failures[i], ErrNoAnswer) {
			h.Silence.Mute = append(h.Silence.Mute, port)
		}
	}
	return h
}

// OtherEndpoints are the client URLs of the folder's other voters, except for those that have been tried.
func (f *Folder) OtherEndpoints(tried []string) (endpoints []string) {
	for _, m := range f.Members {
		endpoint, _, _ := strings.Cut(m.Endpoint, ",")
		if m.ID != f.MemberID && !m.Learner && endpoint != "" && !slices.Contains(tried, endpoint) {
			endpoints = append(endpoints, endpoint)
		}
	}
	return endpoints
}
