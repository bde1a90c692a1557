package past

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
)

// ErrNoState means that a salvage has nothing to write.
var ErrNoState = errors.New("neither its database nor its WAL gives any state: another member's folder is needed, or `snapshot restore` of a backup")

// SalvageOptions say what to salvage, and what else is at hand.
type SalvageOptions struct {
	// Members are examined data folders. The first says which history is meant: all else must be proved to be from that.
	// With none, that is the last history of the archive in From.
	// Damage that only shows beside other evidence is added to them.
	Members []Member
	// From is as in [Options], and includes the other members' folders.
	From     []string
	Unpack   unpack.Options
	Unproved bool
	// Database is the first member's, or a copy that has every key's record. Otherwise Wreck has what is intact in it. Either may be nil.
	Database, Wreck *etcdstore.File
}

// Salvaged is the newest state on record.
type Salvaged struct {
	State etcdstore.View
	// Doubts say in a sentence each why an acknowledged write may be missing, or a wrong one present. With none, it is exact.
	Doubts []string
	// Fragment means that it rests on no whole state, so that any key which is older than the WAL may be missing.
	Fragment bool
	// MayLackKeys means that it need not be a state that the cluster was ever in: it may have one object, and lack another from before.
	MayLackKeys bool
	// Stale and Lost are those of a [Reconstruction].
	Stale, Lost []string
	// MissingEntries counts the raft entries in holes of the WAL.
	MissingEntries uint64
	// Unchecked counts the keys that only a member's database holds. That has no checksums, so an altered value would not show.
	Unchecked int
	// Unproved are the backups that were left out only because nothing proves them to be this cluster's.
	Unproved []string

	// Past has the notes, and what was used. Close it once the snapshot is written.
	*Past
	settings *etcdstore.File
}

// Salvage gathers the newest state of a member that has stopped, exact or not. It may fail with [ErrNoState].
func Salvage(ctx context.Context, options SalvageOptions) (*Salvaged, error) {
	// A member's folder that holds nothing is damage, which has been named, and no error.
	from := slices.DeleteFunc(slices.Clone(options.From), func(path string) bool {
		_, isMember := MemberFolder(path)
		return isMember
	})
	var folders []string
	for _, m := range options.Members {
		from, folders = append(from, m.Received...), append(folders, m.Path)
	}
	p := newPast(Options{From: from, Found: folders, Unpack: options.Unpack, Uncommitted: true, Unproved: options.Unproved})
	if p.wreck = options.Wreck; len(options.Members) > 0 {
		p.own = &options.Members[0]
	}
	if err := p.survey(ctx); err != nil {
		return nil, err
	}
	s := &salvage{Salvaged: &Salvaged{Past: p}, SalvageOptions: options}
	s.putOwnFirst()
	if err := etcdstore.CatchFault(func() error { return s.gather(ctx) }); err != nil {
		return nil, errors.Join(s.explain(err), p.Close())
	}
	return s.Salvaged, nil
}

// Rebuild gathers a view, which is State or that with changes on top, for a snapshot.
func (s *Salvaged) Rebuild(ctx context.Context, view etcdstore.View) (*etcdstore.Rebuilt, error) {
	return s.rebuild(ctx, view, s.settings)
}

// salvage is a Salvage at work. Nothing else has its Past yet, so it needs no lock.
type salvage struct {
	*Salvaged
	SalvageOptions
	// database is the member's own, or nil if it has none.
	database *database
}

func (s *salvage) putOwnFirst() {
	if s.own == nil {
		return
	}
	if i := slices.IndexFunc(s.logs, func(l *logFolder) bool { return l.path == s.own.WAL }); i > 0 {
		s.logs[0], s.logs[i] = s.logs[i], s.logs[0]
	}
	if i := slices.IndexFunc(s.databases, func(d *database) bool { return d.path == s.own.Database() }); i >= 0 {
		s.database = s.databases[i]
		s.database.file, s.database.borrowed, s.database.leftOut = s.Database, true, s.Database == nil
		// Its revisions are read from the file that was given, and not from the one in the folder.
		s.database.bare, s.database.named = false, s.Database != nil
	}
}

func (s *salvage) gather(ctx context.Context) error {
	if err := s.readLogs(ctx); err != nil {
		return err
	}
	s.dropUnprovedLogs()
	if err := s.checkDatabases(ctx); err != nil {
		return err
	}
	r, err := s.Reconstruct(ctx, 0)
	if s.wreck != nil && errors.Is(err, ErrGap) {
		r = &Reconstruction{}
		r.View, err = emptyCluster().View(ctx, 0)
	}
	if err != nil {
		return err
	}
	s.Fragment = !r.based
	if s.wreck != nil {
		if err := s.addWreck(ctx, r, s.wreck); err != nil {
			return err
		}
	}
	if err := s.checkBase(ctx, r); err != nil {
		return err
	}
	s.MayLackKeys = !r.Exact || len(s.Doubts) > 0
	s.addDoubts(r)
	if len(s.Doubts) > 0 {
		err = r.fillUnknownRevisions(ctx)
	}
	s.State, s.Stale, s.Lost, s.Salvaged.Unproved = r.View, r.Stale, r.Lost, s.unprovedBackups()
	if s.database != nil && !s.database.leftOut {
		s.settings = s.Database
	} else if !slices.ContainsFunc(s.Used(), func(o Origin) bool { return o.Kind == Backup || o.Kind == Archive }) {
		s.settings = s.wreck
	}
	return err
}

// takesOnlyProved is true of a salvage, as no guard stands between it and the new cluster.
func (p *Past) takesOnlyProved() bool { return p.own != nil && !p.options.Unproved }

func (s *salvage) dropUnprovedLogs() {
	s.stretches = slices.DeleteFunc(s.stretches, func(log *stretch) bool { return s.takesOnlyProved() && !log.lineage.covers(log.Until) })
	for _, folder := range s.logs {
		if folder.used && !slices.ContainsFunc(s.stretches, func(log *stretch) bool { return log.lineage == folder.raft.lineage }) {
			folder.used = false
			s.note(Note{Path: folder.path, LeftOut: true, Text: "nothing proves that it goes on from the first folder; to salvage it instead, name its folder first"})
		}
	}
}

// checkDatabases compares each member's database with the WAL. The own one becomes the wreck if it is damaged, but still this cluster's.
func (s *salvage) checkDatabases(ctx context.Context) error {
	for _, d := range s.databases {
		if !d.member {
			continue
		}
		if _, err := s.open(ctx, d); err != nil {
			return err
		}
		damage, contradicts := errors.AsType[*contradictsOwnWAL](d.fault)
		if !contradicts {
			continue
		}
		s.breakDatabase(d, damage.Error())
		if d == s.database && len(damage.conflicts) <= max(mostMended, damage.sameWrites) {
			s.wreck = s.Database
		}
	}
	for _, replayed := range s.stretches {
		if replayed.baseDamage != nil {
			s.breakDatabase(replayed.baseFile, replayed.baseDamage.Error())
		}
	}
	return nil
}

func (s *salvage) breakDatabase(d *database, text string) {
	for i := range s.Members {
		if m := &s.Members[i]; m.Database() == d.path {
			m.breakf(DatabasePart, "%s", text)
		}
	}
}

// checkBase looks at a result that rests on a member's database. The last backup before the WAL is all that can vouch for its older keys.
func (s *salvage) checkBase(ctx context.Context, r *Reconstruction) error {
	i := slices.IndexFunc(s.stretches, func(replayed *stretch) bool {
		return replayed.baseFile != nil && replayed.baseFile.member && replayed.Until == r.Revision()
	})
	if i < 0 {
		return s.countUnchecked(ctx, r, nil)
	}
	replayed := s.stretches[i]
	older := func(d *database) bool { return !d.member && d.newest.Revision <= replayed.After }
	backup, err := s.closest(ctx, func(d *database) bool { return d.oldest > replayed.After }, older, newer)
	if err != nil {
		return err
	}
	if replayed.baseDamage != nil {
		s.doubtf("%s is damaged, and nothing shows that its keys from before the WAL are not", replayed.baseFile.path)
	}
	for _, rival := range replayed.baseRivals {
		text := fmt.Sprintf("it differs from %s on %s, which is older than the WAL, so one of the two is damaged", rival.path, rival.describeConflicts())
		s.breakDatabase(replayed.baseFile, text)
		s.doubtf("%s: %s", replayed.baseFile.path, text)
		if err := r.takeFrom(ctx, rival); err != nil {
			return err
		}
	}
	return s.countUnchecked(ctx, r, backup)
}

// takeFrom marks the keys on which a rival differs. If it is a backup, it has a checksum, and its value for the same revision wins.
func (r *Reconstruction) takeFrom(ctx context.Context, from rival) error {
	var events []etcdstore.Event
	for _, c := range from.conflicts {
		theirs, errTheirs := from.view.Get(ctx, c.key)
		ours, errOurs := r.Get(ctx, c.key)
		if err := errors.Join(errTheirs, errOurs); err != nil {
			return err
		}
		if theirs != nil && ours != nil && theirs.ModRevision == ours.ModRevision && !from.member {
			events = append(events, etcdstore.Event{KeyValue: *theirs})
		}
		r.Stale = append(r.Stale, c.key)
	}
	slices.Sort(r.Stale)
	r.View, r.Stale = Overlay(r.View, events), slices.Compact(r.Stale)
	return nil
}

// countUnchecked counts the keys that no WAL, archive or backup holds as they are. backup may be nil.
func (s *salvage) countUnchecked(ctx context.Context, r *Reconstruction, backup *database) error {
	witnesses := []*database{backup}
	for _, replayed := range s.stretches {
		witnesses = append(witnesses, replayed.baseFile)
	}
	var views []etcdstore.View
	if recorded, err := s.lastRecordedBefore(ctx, r.Revision()); err != nil {
		return err
	} else if recorded != nil {
		views = append(views, recorded)
	}
	for _, d := range witnesses {
		if d != nil && !d.member {
			view, err := d.viewNear(ctx, unbounded)
			if err != nil {
				return err
			}
			views = append(views, view)
		}
	}
	return r.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		if slices.ContainsFunc(s.stretches, func(log *stretch) bool { return log.putOf(kv) != nil }) {
			return nil
		}
		for _, view := range views {
			if saved, err := view.Get(ctx, kv.Key); err != nil || (saved != nil && saved.ModRevision == kv.ModRevision) {
				return err
			}
		}
		s.Unchecked++
		return nil
	})
}

func (s *salvage) unprovedBackups() (paths []string) {
	for _, d := range s.databases {
		if _, unproved := errors.AsType[unprovedBackup](d.fault); unproved {
			paths = append(paths, d.path)
		}
	}
	for _, r := range s.recordings {
		if _, unproved := errors.AsType[unprovedBackup](r.fault); unproved {
			paths = append(paths, r.path)
		}
	}
	return paths
}

// explain turns an ErrGap into ErrNoState, with what was left out.
func (s *salvage) explain(err error) error {
	if !errors.Is(err, ErrGap) {
		return err
	}
	err = ErrNoState
	for _, note := range s.notes {
		if note.LeftOut {
			err = fmt.Errorf("%w\n%s", err, note)
		}
	}
	return err
}
