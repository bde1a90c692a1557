package etcdstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/boltfile"
)

// ErrNothingIntact means that a damaged database has no record left.
var ErrNothingIntact = errors.New("no record in it is intact")

// SalvageReport says what was recovered from a database, and what cannot be vouched for.
type SalvageReport struct {
	Revision int64 `json:"revision"`
	// Keys exist at Revision. Records counts history too, and Strays those records that were cut off from the tree.
	Keys    int `json:"keys"`
	Records int `json:"records"`
	Strays  int `json:"strayRecords"`
	// Damage is empty if the file was sound.
	Damage   []string   `json:"damage"`
	Gaps     []Gap      `json:"gaps"`
	Doubtful []Doubtful `json:"doubtful"`
}

// Gap is a run of revisions whose records may be lost. A key written then may be missing or out
// of date, and one deleted then may be back.
type Gap struct {
	From int64 `json:"from"`
	// To is 0 if the end is not known.
	To int64 `json:"to"`
	// Missing counts the revisions that are certainly lost. It leaves out those below the compaction
	// point, where a lost record cannot be told from a compacted one.
	Missing int64 `json:"missing"`
}

// Doubtful is a key in the new snapshot that needs a look.
type Doubtful struct {
	Key      string `json:"key"`
	Revision int64  `json:"revision"`
	Reason   Doubt  `json:"reason"`
}

// Doubt is why a key is doubtful.
type Doubt string

// The doubts, gravest first.
const (
	DoubtZeroed    Doubt = "its value runs through a page of zeros, and is probably torn"
	DoubtFreed     Doubt = "it was found only on a freed page, so it may have been changed or deleted since"
	DoubtUnindexed Doubt = "it was found by searching bytes that no page indexes"
	DoubtCompacted Doubt = "it is older than the compaction point, and was found on a page that may have been free"
	// DoubtSuperseded is only for kine's database, whose indexes name the rows that are lost.
	DoubtSuperseded Doubt = "a later change to it is lost, so it is out of date, or was deleted"
)

func (d Doubt) gravity() int {
	return slices.Index([]Doubt{"", DoubtCompacted, DoubtUnindexed, DoubtFreed, DoubtZeroed}, d)
}

// Remains is what is intact in a database file.
type Remains struct {
	Report  SalvageReport
	file    mappedFile
	records []record
	// buckets are the rows of every bucket but "key".
	buckets   map[string][]boltfile.Row
	compacted int64
}

// record is a row of the "key" bucket.
type record struct {
	boltfile.Row
	event Event
	// stray marks a record that was found by searching the file, because the tree does not lead to it.
	stray bool
	// run is shared by stray records that lie side by side in the file.
	run   int
	doubt Doubt
	// onFirstPage means that a stray record ends within its leaf's first page, and so uses no overflow page.
	onFirstPage bool
}

// Salvage reads a bare database file however damaged it is, and never modifies it.
//
// Records that bbolt's tree leads to are trusted. Where the tree has holes, the rest of the file is searched.
// That search also finds freed pages, with records that a compaction removed; [Remains.admit] tells those apart.
func Salvage(ctx context.Context, path string) (*Remains, error) {
	mapped, err := mapFile(path, path)
	if err != nil {
		return nil, err
	}
	r := &Remains{file: mapped, buckets: map[string][]boltfile.Row{}, Report: SalvageReport{Damage: []string{}, Gaps: []Gap{}, Doubtful: []Doubtful{}}}
	if err := r.file.read(func() error { return r.read(ctx) }); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// Close releases the file.
func (r *Remains) Close() error { return r.file.unmap() }

func (r *Remains) damagef(format string, args ...any) {
	r.Report.Damage = append(r.Report.Damage, fmt.Sprintf(format, args...))
}

func (r *Remains) read(ctx context.Context) error {
	wreck := boltfile.OpenWreck(r.file.data)
	holes, rootLost := r.readTrees(ctx, wreck)
	if db := wreck.DB; db != nil {
		if size := int64(len(r.file.data)); size < db.Size() {
			r.damagef("the file is truncated: it has %d bytes and its header says %d", size, db.Size())
		}
		if db.BadMeta {
			r.damagef("a meta page is damaged, and the other may be a transaction behind")
			holes = append(holes, boltfile.Hole{From: r.afterLast()})
		}
	}
	whole := &File{mappedFile: mappedFile{data: r.file.data}}
	checksumErr := whole.Verify(ctx)
	if errors.Is(checksumErr, ErrChecksum) {
		r.damagef("the checksum is wrong; records have none of their own, so a value may be altered and still look whole")
	} else if !endsCleanly(r.file.data) {
		r.damagef("the file ends in neither a whole page nor a whole checksum")
	}
	if rootLost {
		r.readOldRoots(wreck)
	}
	wanted := slices.Clone(holes)
	for i, c := range r.records {
		if c.doubt == DoubtZeroed && whole.HasChecksum() && checksumErr == nil {
			r.records[i].doubt = "" // it was saved with those zeros
		} else if c.doubt == DoubtZeroed {
			wanted = append(wanted, boltfile.Hole{From: c.Key, To: append(slices.Clone(c.Key), 0xff)})
		}
	}
	if len(wanted) > 0 {
		r.admit(searchStrays(ctx, wreck), wanted)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if len(r.records) == 0 && wreck.DB == nil {
		return fmt.Errorf("%w: it has no bbolt header and no record", ErrNotSnapshot)
	} else if len(r.records) == 0 && len(holes) > 0 {
		return ErrNothingIntact
	}
	r.sumUp(holes)
	return nil
}

// readTrees reads all that the trees lead to, and returns the parts of the "key" bucket that could not be reached.
func (r *Remains) readTrees(ctx context.Context, wreck *boltfile.Wreck) (keyHoles []boltfile.Hole, rootLost bool) {
	headers := map[string][]byte{}
	rootHoles := wreck.Root(func(row boltfile.Row) error {
		headers[string(row.Key)] = row.Value
		return nil
	})
	for _, hole := range rootHoles {
		r.damagef("the list of buckets: %v", hole.Cause)
	}
	if headers["key"] == nil {
		keyHoles = []boltfile.Hole{{}}
	}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		holes := wreck.Bucket(headers[name], func(row boltfile.Row) error {
			if name != "key" {
				r.addRow(name, row)
				return nil
			}
			found, ok := newRecord(row)
			if !ok || ctx.Err() != nil {
				return errBadRow
			}
			r.records = append(r.records, found)
			return nil
		})
		for _, hole := range holes {
			r.damagef("bucket %s: %v", name, hole.Cause)
		}
		if name == "key" {
			keyHoles = holes
		}
	}
	r.records = sortRecords(r.records)
	return keyHoles, len(rootHoles) > 0
}

func (r *Remains) addRow(bucket string, row boltfile.Row) {
	if decode := rowDecoders[bucket]; decode != nil && decode(row.Key, row.Value) != nil {
		r.damagef("bucket %s: the row %q is left out, as etcd could not decode it and so would not start", bucket, row.Key)
		return
	}
	r.buckets[bucket] = append(r.buckets[bucket], row)
	if bucket == "meta" && isCompactionMark(row.Key) && len(row.Value) >= 8 {
		r.compacted = max(r.compacted, revisionOf(row.Value))
	}
}

// afterLast sorts just after the newest record.
func (r *Remains) afterLast() []byte {
	if len(r.records) == 0 {
		return nil
	}
	return append(slices.Clone(r.records[len(r.records)-1].Key), 0xff)
}

// readOldRoots takes the inline buckets from the newest freed copy of a lost root page. It does not
// follow that page's pointers, as the pages that they lead to may have been reused.
func (r *Remains) readOldRoots(wreck *boltfile.Wreck) {
	var newest map[string][]boltfile.Row
	var newestIndex int64
	for _, stray := range wreck.Strays() {
		buckets := map[string][]boltfile.Row{}
		stray.Rows(func(header boltfile.Row) {
			if name := string(header.Key); name != "key" && slices.Contains(etcdBuckets, name) && boltfile.Inline(header.Value) {
				wreck.Bucket(header.Value, func(row boltfile.Row) error {
					buckets[name] = append(buckets[name], row)
					return nil
				})
			}
		})
		for _, row := range buckets["meta"] {
			if string(row.Key) == "consistent_index" && revisionOf(row.Value) >= newestIndex {
				newest, newestIndex = buckets, revisionOf(row.Value)
			}
		}
	}
	if newest == nil {
		r.damagef("leases, users and the compaction point are lost: keys that had a lease will not expire, and authentication is off")
		return
	}
	r.damagef("leases, users and the compaction point come from a page that may be out of date: keys whose lease is lost will not expire")
	for name, rows := range newest {
		if r.buckets[name] == nil {
			for _, row := range rows {
				r.addRow(name, row)
			}
		}
	}
}

func newRecord(row boltfile.Row) (record, bool) {
	event, err := parseRow(row.Key, row.Value)
	found := record{Row: row, event: event}
	if row.Zeroed {
		found.doubt = DoubtZeroed
	}
	return found, err == nil && (event.Key == "" || event.Deleted || (event.Version > 0 && event.CreateRevision > 0 && event.CreateRevision <= event.ModRevision))
}

// sortRecords orders the records and, where one was found twice, keeps the less doubtful copy.
func sortRecords(records []record) []record {
	slices.SortStableFunc(records, func(a, b record) int {
		if order := bytes.Compare(a.Key[:revisionKeySize], b.Key[:revisionKeySize]); order != 0 {
			return order
		}
		return cmp.Compare(a.doubt.gravity(), b.doubt.gravity())
	})
	return slices.CompactFunc(records, func(a, b record) bool { return bytes.Equal(a.Key[:revisionKeySize], b.Key[:revisionKeySize]) })
}

// sumUp fills in the report's counts, doubtful keys and gaps.
func (r *Remains) sumUp(holes []boltfile.Hole) {
	report := &r.Report
	last := map[string]*record{}
	for i := range r.records {
		c := &r.records[i]
		if last[c.event.Key], report.Revision = c, c.event.ModRevision; c.stray {
			report.Strays++
		}
	}
	delete(last, "")
	report.Records, report.Revision = len(r.records), max(report.Revision, r.compacted, 1)
	for _, key := range slices.Sorted(maps.Keys(last)) {
		if c := last[key]; !c.event.Deleted {
			if report.Keys++; c.doubt != "" {
				report.Doubtful = append(report.Doubtful, Doubtful{key, c.event.ModRevision, c.doubt})
			}
		}
	}
	slices.SortStableFunc(report.Doubtful, func(a, b Doubtful) int { return cmp.Compare(b.Reason.gravity(), a.Reason.gravity()) })
	for _, hole := range holes {
		// Revision 1 is the empty database, and has no record.
		gap := Gap{From: max(revisionOf(hole.From), 2), To: revisionOf(hole.To)}
		if n := len(report.Gaps) - 1; n >= 0 && (report.Gaps[n].To == 0 || report.Gaps[n].To >= gap.From) {
			gap.From, report.Gaps = min(gap.From, report.Gaps[n].From), report.Gaps[:n]
		}
		report.Gaps = append(report.Gaps, gap)
	}
	for i, gap := range report.Gaps {
		report.Gaps[i].Missing = r.missing(max(gap.From, r.compacted+1), cmp.Or(gap.To, report.Revision))
	}
}

// missing counts the revisions from first to last that have no record. Above the compaction point, every revision had at least one.
func (r *Remains) missing(first, last int64) int64 {
	count, previous := max(0, last-first+1), int64(0)
	start, _ := slices.BinarySearchFunc(r.records, first, func(c record, revision int64) int { return cmp.Compare(c.event.ModRevision, revision) })
	for _, c := range r.records[start:] {
		if c.event.ModRevision > last {
			break
		}
		if c.event.ModRevision != previous {
			count, previous = count-1, c.event.ModRevision
		}
	}
	return count
}
