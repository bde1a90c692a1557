//go:build e2e

package simulation

import (
	"maps"
	"slices"
)

// write is a put or, with no value, a deletion. No two puts have the same value.
type write struct {
	key, value string
	revision   int64
	// inRange marks a deletion that no request named.
	inRange bool
}

// history is what the clients of one cluster were told. A restore, a clone or a forced new cluster starts another from a part of it.
type history struct {
	writes   []write
	revision int64
	// logged is the revision after which every member's WAL has every write.
	logged int64
	// unanswered got no answer, and may be kept. discarded were surely thrown away by raft.
	unanswered, discarded []write
}

type state map[string]write

func (s state) apply(w write) {
	if w.value == "" {
		delete(s, w.key)
	} else {
		s[w.key] = w
	}
}

func (h *history) at(revision int64) state {
	s := state{}
	for _, w := range h.writes {
		if w.revision <= revision {
			s.apply(w)
		}
	}
	return s
}

func (h *history) now() state { return h.at(h.revision) }

// forkAt is the history of a cluster that starts from a snapshot of this one.
func (h *history) forkAt(revision int64) *history {
	kept := slices.DeleteFunc(slices.Clone(h.writes), func(w write) bool { return w.revision > revision })
	return &history{writes: kept, revision: revision, logged: revision}
}

// wrote reports whether a client of this cluster ever sent a value.
func (h *history) wrote(value string) bool {
	return slices.ContainsFunc(slices.Concat(h.writes, h.unanswered, h.discarded), func(w write) bool { return w.value == value })
}

// differences are the keys on which a state is not what clients were told. An unanswered write, which makes a new key, may be there or not.
func (h *history) differences(got state, revision int64) (keys []string) {
	want := h.at(revision)
	for _, w := range h.unanswered {
		if got[w.key].value == w.value {
			want[w.key] = got[w.key]
		}
	}
	for key := range want {
		if got[key].value != want[key].value {
			keys = append(keys, key)
		}
	}
	for key := range maps.Keys(got) {
		if _, wanted := want[key]; !wanted {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// lastChange is the revision of a key's last write, or 0.
func (h *history) lastChange(key string) int64 {
	for _, w := range slices.Backward(h.writes) {
		if w.key == key {
			return w.revision
		}
	}
	return 0
}
