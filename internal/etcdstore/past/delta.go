package past

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/replay"
)

// maxDeltaBytes bounds a delta, which is unpacked into memory rather than to disk.
const maxDeltaBytes = 512 << 20

// delta is one of the files that Gardener's etcd-backup-restore writes between full snapshots:
// a JSON array of the events of a watch on every key, then its SHA-256, perhaps all compressed.
type delta struct {
	path         string
	after, until int64
	saved        time.Time
	// stretch is nil until the file has been read, and if it was left out.
	stretch *stretch
	leftOut bool
}

// deltaNamed reads a name of the form Incr-FIRST-LAST-TIME, and gives nil for any other.
func deltaNamed(path string) *delta {
	var first, last, saved int64
	if _, err := fmt.Sscanf(filepath.Base(path), "Incr-%d-%d-%d", &first, &last, &saved); err != nil || first < 1 || last < first {
		return nil
	}
	return &delta{path: path, after: max(first-1, 1), until: last, saved: time.Unix(saved, 0)}
}

func (d *delta) precedes(next *delta) bool {
	return d.until == next.after && d != next && filepath.Dir(d.path) == filepath.Dir(next.path)
}

// deltaAfter is the delta that has the change after a revision, or nil.
func (p *Past) deltaAfter(ctx context.Context, revision int64) (*stretch, error) {
	for _, d := range p.deltas {
		if d.after <= revision && revision < d.until {
			if s, err := p.readDelta(ctx, d); s != nil || err != nil {
				return s, errors.Join(err, p.proveByNextDeltas(ctx, d))
			}
		}
	}
	return nil, nil
}

// proveByNextDeltas reads on until a delta is proved to its end, which takes a write after it that the head shares.
func (p *Past) proveByNextDeltas(ctx context.Context, d *delta) error {
	// Deltas are held in memory.
	const mostAhead = 16
	last := d
	for range mostAhead {
		i := slices.IndexFunc(p.deltas, last.precedes)
		if i < 0 || last.stretch == nil || d.stretch.lineage.covers(d.until) {
			break
		}
		last = p.deltas[i]
		if _, err := p.readDelta(ctx, last); err != nil {
			return err
		}
	}
	return nil
}

// readDelta gives nil for one that is left out.
func (p *Past) readDelta(ctx context.Context, d *delta) (*stretch, error) {
	if d.stretch != nil || d.leftOut {
		return d.stretch, nil
	}
	s := &stretch{Result: &replay.Result{After: d.after, Until: d.until, Began: d.after, Reached: d.until}, exact: true}
	s.keyIndex, s.origin, s.lineage = &keyIndex{}, Origin{Kind: Delta, Path: d.path}, &lineage{}
	options := p.options.Unpack
	options.Limit = min(cmp.Or(options.Limit, maxDeltaBytes), maxDeltaBytes)
	content, err := unpack.ReadAll(ctx, d.path, options)
	if err == nil {
		s.Changes, s.sightings, err = d.parse(content)
	}
	if err == nil {
		err = p.judgeDelta(ctx, d, s)
	}
	if isHeadFailure(ctx, err) {
		return nil, errors.Join(err, ctx.Err())
	}
	if d.leftOut = err != nil; d.leftOut {
		p.note(Note{Path: d.path, Text: err.Error(), LeftOut: true})
	} else {
		d.stretch = s
	}
	return d.stretch, nil
}

func (d *delta) parse(content []byte) (changes []replay.Change, sightings []stamp, _ error) {
	split := max(len(content)-sha256.Size, 0)
	if sum := sha256.Sum256(content[:split]); !bytes.Equal(sum[:], content[split:]) {
		return nil, nil, etcdstore.ErrChecksum
	}
	var events []struct {
		Event struct {
			Type int `json:"type"`
			KV   struct {
				Key            []byte `json:"key"`
				Value          []byte `json:"value"`
				CreateRevision int64  `json:"create_revision"`
				ModRevision    int64  `json:"mod_revision"`
				Version        int64  `json:"version"`
				Lease          int64  `json:"lease"`
			} `json:"kv"`
		} `json:"etcdEvent"`
		Time time.Time `json:"time"`
	}
	if err := json.Unmarshal(content[:split], &events); err != nil {
		return nil, nil, fmt.Errorf("it is not a JSON list of events: %w", err)
	}
	reached := d.after
	for _, e := range events {
		kv := e.Event.KV
		if kv.ModRevision <= d.after || (kv.ModRevision != reached && kv.ModRevision != reached+1) {
			return nil, nil, fmt.Errorf("it has revision %d after %d", kv.ModRevision, reached)
		}
		if kv.ModRevision > reached && !e.Time.IsZero() {
			sightings = append(sightings, stamp{revision: kv.ModRevision, time: e.Time.UTC()})
		}
		reached = kv.ModRevision
		change := replay.Change{Previous: replay.Unknown, Earliest: reached, Latest: reached, Proved: true}
		change.Event = etcdstore.Event{Deleted: e.Event.Type == 1, KeyValue: etcdstore.KeyValue{
			Key: string(kv.Key), Value: kv.Value, CreateRevision: kv.CreateRevision, ModRevision: reached, Version: kv.Version, Lease: kv.Lease,
		}}
		changes = append(changes, change)
	}
	if reached != d.until {
		return nil, nil, fmt.Errorf("it ends at revision %d, and its name says %d", reached, d.until)
	}
	return changes, sightings, nil
}
