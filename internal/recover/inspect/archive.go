package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
)

// VerifiedArchive is what is known of one history in an archive.
type VerifiedArchive struct {
	// Since is the time of its first file.
	Since time.Time `json:"since"`
	Files int       `json:"files"`
	Bases int       `json:"bases"`
	// Opened means that its files were unpacked, and its keys counted. Replayed counts the bases that the events led to.
	Opened   bool `json:"opened"`
	Replayed int  `json:"replayed"`
	// Holes are the revisions that its own files lack.
	Holes []archive.Stretch `json:"holes"`
	// Gap is the revisions before it that no history of its cluster has. Why is what its recorder said when it began.
	Gap *archive.Stretch `json:"gap,omitempty"`
	Why string           `json:"why,omitempty"`
}

func describeReel(reel *archive.Reel) backup.Item {
	bounds := reel.Bounds()
	item := backup.Item{Kind: backup.ArchiveItem, Path: reel.Path, Time: reel.Time(), Oldest: bounds.After, Revision: bounds.Until}
	item.Cluster = types.UID(reel.Cluster)
	for _, f := range reel.Files() {
		item.Size += f.Size
		item.Sealed = item.Sealed || f.Sealed
	}
	return item
}

// verifyArchive gives a verdict on each history, the oldest first.
func (v Verifier) verifyArchive(ctx context.Context, at archive.Location) (verdicts []VerifiedBackup, failures []error) {
	v.stepf("checking %s", at.Root)
	reader, err := archive.Open(ctx, at.Root, v.Config.Unpack)
	if err != nil {
		return nil, []error{err}
	}
	defer func() { _ = reader.Close() }()
	reader.Lost = func(path string, why error) {
		verdicts = append(verdicts, VerifiedBackup{Path: path, Error: why.Error()})
		failures = append(failures, fmt.Errorf("%s is damaged: %v", path, why)) //nolint:errorlint // the hint for a damaged backup does not apply
	}
	for _, problem := range reader.Catalog().Problems {
		failures = append(failures, errors.New(problem))
	}
	recordings := reader.Recordings(at.Run)
	if err := reader.CheckSums(ctx, recordings); err != nil {
		return verdicts, append(failures, err)
	}
	for _, recording := range slices.Backward(recordings) {
		verdict, err := v.verifyRecording(ctx, recording)
		verdict.Archive.Gap = gapBefore(recording.Reel(), recordings)
		if err != nil {
			verdict.Error = err.Error()
			failures = append(failures, fmt.Errorf("%s: %w", verdict.Path, err))
		} else if v.Whole != nil {
			v.Whole(verdict)
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts, failures
}

func (v Verifier) verifyRecording(ctx context.Context, recording *archive.Recording) (verdict VerifiedBackup, err error) {
	found := &VerifiedArchive{Holes: []archive.Stretch{}}
	var keys int
	if found.Opened = !describeReel(recording.Reel()).Sealed || len(v.Config.Unpack.Identities) > 0; found.Opened {
		found.Replayed, keys, err = recording.Replay(ctx)
	}
	reel := recording.Reel()
	item := describeReel(reel)
	found.Since, found.Files, found.Bases, found.Why = reel.Began(), len(reel.Files()), len(reel.Bases), reel.Why
	verdict = VerifiedBackup{Path: reel.Path, Archive: found, Provenance: Provenance{Cluster: item.Cluster, Time: item.Time}}
	verdict.SnapshotInfo = backup.SnapshotInfo{Revision: item.Revision, Oldest: item.Oldest, Keys: keys, Size: item.Size, Checksum: true, Sealed: item.Sealed}
	stretches := reel.Stretches()
	for i := 1; i < len(stretches); i++ {
		hole := archive.Stretch{After: stretches[i-1].Until, Until: stretches[i].After}
		found.Holes = append(found.Holes, hole)
		err = errors.Join(err, fmt.Errorf("it has lost revisions %d to %d", hole.After+1, hole.Until))
	}
	if !reel.CanView(item.Revision) {
		err = errors.Join(err, fmt.Errorf("no base leads up to its newest revision, %d", item.Revision))
	}
	return verdict, err
}

// gapBefore is nil if another history reaches up to a reel, or if none came before it.
func gapBefore(reel *archive.Reel, all []*archive.Recording) *archive.Stretch {
	start := reel.Bounds().After
	var reached int64
	for _, recording := range all {
		if other := recording.Reel(); other.Cluster == reel.Cluster && other.Path != reel.Path && other.Began().Before(reel.Began()) {
			reached = max(reached, other.Bounds().Until)
		}
	}
	if cmp.Or(reached, start) >= start {
		return nil
	}
	return &archive.Stretch{After: reached, Until: start}
}
