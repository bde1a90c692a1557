package etcdstore

import (
	"bytes"
	"context"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/boltfile"
)

// searchStrays finds the records in pages that the tree does not lead to, in the order in which they lie.
// It goes by their bytes, so that it also finds those whose page has lost its header.
func searchStrays(ctx context.Context, wreck *boltfile.Wreck) (found []record) {
	run := 0
	for _, stray := range wreck.Strays() {
		indexed := map[*byte]bool{}
		stray.Rows(func(row boltfile.Row) { indexed[&row.Key[0]] = true })
		data, previousEnd := stray.Bytes(), -1
		for at := 8; at < len(data) && ctx.Err() == nil; at++ {
			i := bytes.Index(data[at:], []byte("_\x00\x00\x00\x00"))
			if i < 0 {
				break
			}
			at += i
			start := at - 8
			row, ok := carveRow(data[start:])
			end := start + len(row.Key) + len(row.Value)
			row.Zeroed = ok && stray.Zeroed(start, end)
			c, valid := newRecord(row)
			if !ok || !valid {
				continue
			}
			if start != previousEnd {
				run++
			}
			c.onFirstPage = end <= stray.PageSize()
			if c.stray, c.run = true, run; c.doubt == "" && !indexed[&row.Key[0]] {
				c.doubt = DoubtUnindexed
			}
			found, previousEnd, at = append(found, c), end, end+7
		}
	}
	return found
}

// carveRow finds the row at the start of data. Its length is not recorded there, but its protobuf
// fields come in rising order, so it ends where the numbers stop rising.
func carveRow(data []byte) (row boltfile.Row, ok bool) {
	split := revisionKeySize
	if len(data) > split && data[split] == 't' {
		split++
	}
	if len(data) <= split || data[0] != 0 {
		return row, false
	}
	end, previous := split, protowire.Number(0)
	for end < len(data) && (split == revisionKeySize || previous == 0) {
		number, wireType, n := protowire.ConsumeTag(data[end:])
		if n < 0 || number <= previous || number > 6 {
			break
		}
		size := protowire.ConsumeFieldValue(number, wireType, data[end+n:])
		if size < 0 || (previous == 0 && number != 1) {
			return row, false
		}
		end, previous = end+n+size, number
	}
	// Where the bytes run out, a put's value or lease may have been cut off whole.
	cut := end == len(data) && split == revisionKeySize && previous < 5
	return boltfile.Row{Key: data[:split], Value: data[split:end]}, previous > 0 && !cut
}

// admit adds the stray records that fill holes in the tree, except those that a compaction is known to have removed.
//
// Above the compaction point a record is true wherever it is found, as history is never rewritten.
// At or below it, a record is known to have been removed if:
//   - a later record of its key, such as its deletion, is at or below that point too; or
//   - the records before and after it lie side by side somewhere, for rows are only ever added at the end.
//
// The rest are kept. One that is the last record of its key makes that key doubtful.
func (r *Remains) admit(strays []record, holes []boltfile.Hole) {
	r.inferCompaction(strays)
	inHole, removed := boltfile.InAny(holes), boltfile.InAny(betweenNeighbours(strays))
	superseded := map[string][]byte{} // by key, its newest record at or below the compaction point
	for _, records := range [][]record{r.records, strays} {
		for _, c := range records {
			if c.event.ModRevision <= r.compacted && bytes.Compare(c.Key, superseded[c.event.Key]) > 0 {
				superseded[c.event.Key] = c.Key
			}
		}
	}
	gone := func(c record) bool {
		return c.event.ModRevision <= r.compacted && (!inHole(c.Key) || removed(c.Key) || bytes.Compare(c.Key, superseded[c.event.Key]) < 0)
	}
	freed := map[int]bool{}
	for _, c := range strays {
		freed[c.run] = freed[c.run] || gone(c) || (c.event.Deleted && c.event.ModRevision < r.compacted)
	}
	inTree := map[string]bool{}
	for _, c := range r.records {
		inTree[c.event.Key] = true
	}
	for _, c := range strays {
		old := c.event.ModRevision <= r.compacted
		switch {
		case !inHole(c.Key):
			continue
		// An unfinished compaction may have left in the tree the value that this deletion removed.
		case c.event.Deleted && inTree[c.event.Key]:
		case gone(c) || (c.event.Deleted && c.event.ModRevision < r.compacted):
			continue
		case old && freed[c.run] && c.doubt != DoubtZeroed:
			c.doubt = DoubtFreed
		case old && c.doubt == "":
			c.doubt = DoubtCompacted
		}
		r.records = append(r.records, c)
	}
	r.records = sortRecords(r.records)
}

// inferCompaction raises a compaction point that is lost or out of date. If two records lie side by
// side and their revisions are not consecutive, a compaction has removed those in between.
func (r *Remains) inferCompaction(strays []record) {
	for i := 1; i < len(strays); i++ {
		if a, b := strays[i-1], strays[i]; a.run == b.run && b.doubt == "" && b.event.ModRevision > a.event.ModRevision+1 {
			r.compacted = max(r.compacted, b.event.ModRevision-1)
		}
	}
}

// betweenNeighbours gives the row keys that lie strictly between two records which were found side by side.
func betweenNeighbours(strays []record) (between []boltfile.Hole) {
	for i := 1; i < len(strays); i++ {
		if strays[i-1].run == strays[i].run {
			between = append(between, boltfile.Hole{From: append(slices.Clip(strays[i-1].Key), 0), To: strays[i].Key})
		}
	}
	return between
}
