package past

import (
	"cmp"
	"context"
	"errors"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// database is a backup, or a member's own database. It can be viewed at every revision from oldest to newest.
type database struct {
	path string
	// foundIn is the path that was searched.
	foundIn  string
	modified time.Time
	// named means that the file itself was given, rather than its folder; only such files are searched for
	// a WAL. member marks a member's own database, and bare one that needs no unpacking.
	named, member, bare bool
	// mayBeOther marks a packed file that was found in a folder, and so need not be a backup at all.
	mayBeOther bool
	// running means that its member has it locked.
	running, leftOut bool

	// oldest is 0 until the file has been looked into.
	oldest int64
	newest etcdstore.Position
	// admitted means that it is sound and that nothing contradicts it, and used that an answer may rest on it.
	admitted, used bool
	lineage        *lineage
	// lastRenewal is the revision of its last renewal of a leader's Lease, or else its newest.
	lastRenewal int64
	askedNext   bool
	// onTrial means that it is used only to be tried as the base of a replay.
	onTrial bool
	// fault is why it was left out.
	fault error
	// began is the time of its oldest revision, once sampled is set.
	began   time.Time
	sampled bool

	unpacked *unpack.Database
	file     *etcdstore.File
	// borrowed means that the caller closes file.
	borrowed bool
}

func (d *database) origin() Origin { return Origin{Kind: Backup, Path: d.path} }

// isVouchedFor reports whether it is proved as far as a backup can be by itself. Only the second or two after its last renewal may not be.
func (d *database) isVouchedFor() bool { return d.lineage.covers(d.lastRenewal) }

func (d *database) isBaseOf(s *stretch) bool { return s.baseFile == d }

func (d *database) isHead(h *head) bool {
	file, isFile := h.source.(*etcdstore.File)
	return isFile && (file == d.file || file.Path() == d.path)
}

// viewNear views it as close to a revision as it can.
func (d *database) viewNear(ctx context.Context, revision int64) (etcdstore.View, error) {
	return d.file.View(ctx, min(max(revision, d.oldest), d.newest.Revision))
}

func (d *database) release() (err error) {
	if d.borrowed {
		return nil
	}
	if d.file != nil {
		err = d.file.Close()
	}
	if d.unpacked != nil {
		err = errors.Join(err, d.unpacked.Close())
	}
	d.file, d.unpacked = nil, nil
	return err
}

// leaveOut notes what is wrong with a database. It passes on an error that is not the database's fault.
func (p *Past) leaveOut(ctx context.Context, d *database, cause error) error {
	if isHeadFailure(ctx, cause) {
		return cause
	}
	d.leftOut, d.fault, d.running = true, cause, errors.Is(cause, etcdstore.ErrInUse)
	if quiet := (d.running && d.member) || (d.mayBeOther && errors.Is(cause, etcdstore.ErrNotSnapshot)); !quiet {
		p.note(Note{Path: d.path, Text: strings.TrimPrefix(cause.Error(), d.path+": "), LeftOut: true})
	}
	return nil
}

// unpackNamed unpacks the files that were given by themselves, as any of them may hold a WAL.
func (p *Past) unpackNamed(ctx context.Context) error {
	for _, d := range p.databases {
		if !d.named || d.bare || d.leftOut || d.unpacked != nil || d.borrowed {
			continue
		}
		unpacked, files, err := unpack.FindWithWAL(ctx, d.path, p.options.Unpack)
		if err != nil {
			if err := p.leaveOut(ctx, d, err); err != nil {
				return err
			}
			continue
		}
		d.unpacked, d.member, d.leftOut = unpacked, len(files) > 0, unpacked.Path == ""
		for _, file := range files {
			p.addWALFile(d.path+" ("+path.Dir(file.Name)+")", walfile.File{Name: path.Base(file.Name), Path: file.Path}).archive = d
		}
	}
	return nil
}

// memberOf is the database that lies beside a WAL, or nil.
func (p *Past) memberOf(l *logFolder) *database {
	for _, d := range p.databases {
		if d == l.archive || d.path == filepath.Join(p.memberFolderOf(l), "snap", "db") {
			return d
		}
	}
	return nil
}

// memberFolderOf is the folder whose "snap" goes with a WAL. A salvaged member that has a --wal-dir has no WAL of its own there.
func (p *Past) memberFolderOf(l *logFolder) string {
	if p.own != nil && l.path == p.own.WAL {
		return p.own.Path
	}
	return filepath.Dir(l.path)
}

// logOf is the log of the member in whose folder a database lies, or nil.
func (p *Past) logOf(d *database) *raftLog {
	for _, l := range p.logs {
		inFolder := filepath.Dir(d.path) == filepath.Join(p.memberFolderOf(l), "snap")
		if d == l.archive || (inFolder && (d.member || strings.HasSuffix(d.path, ".snap.db"))) {
			return l.raft
		}
	}
	return nil
}

// outline finds the revisions that each bare database covers, which is cheap, and opens the packed files that were named.
func (p *Past) outline(ctx context.Context) error {
	if _, err := p.findHead(ctx); err != nil {
		return err
	}
	if err := p.unpackNamed(ctx); err != nil {
		return err
	}
	for _, d := range p.databases {
		if d.oldest != 0 || d.leftOut || (!d.bare && !d.named) {
			continue
		}
		if !d.bare {
			if _, err := p.open(ctx, d); err != nil {
				return err
			}
			continue
		}
		outline, err := etcdstore.Peek(d.path)
		if err == nil {
			d.oldest, d.newest = outline.Oldest, outline.Newest
		} else if err := p.leaveOut(ctx, d, err); err != nil {
			return err
		}
	}
	return nil
}

// open reads a database and checks it, and reports whether it can be used.
func (p *Past) open(ctx context.Context, d *database) (usable bool, _ error) {
	if d.leftOut || (d.file != nil && d.admitted) {
		return !d.leftOut, nil
	}
	if err := p.load(ctx, d); err != nil {
		if d.file != nil && !d.borrowed && !slices.ContainsFunc(p.stretches, d.isBaseOf) {
			err, d.file = errors.Join(err, d.file.Close()), nil
		}
		return false, p.leaveOut(ctx, d, err)
	}
	return true, nil
}

// use is open for a database that an answer is to rest on. It stays open.
func (p *Past) use(ctx context.Context, d *database) (usable bool, err error) {
	d.onTrial = p.readingLogs && (d.onTrial || !d.used)
	if d.used, err = p.open(ctx, d); !d.used || p.readingLogs {
		return d.used, err
	}
	if err = p.proveByNextBackup(ctx, d); err == nil && p.takesOnlyProved() {
		err = p.keepProvedPart(ctx, d)
	}
	return !d.leftOut, err
}

// keepProvedPart cuts a database off where its proof ends, or leaves it out if that is before its history begins.
func (p *Past) keepProvedPart(ctx context.Context, d *database) error {
	doubt := d.lineage.doubt(d.origin(), d.newest.Revision)
	switch {
	case doubt == nil, d.leftOut:
	case d.isVouchedFor() && d.lineage.proved >= d.oldest:
		d.newest.Revision = d.lineage.proved
	default:
		return p.leaveOut(ctx, d, unprovedBackup{doubt})
	}
	return nil
}

// unprovedBackup is an [UnprovedError] for a note, which already has the path.
type unprovedBackup struct{ *UnprovedError }

func (unprovedBackup) Error() string {
	return "nothing proves that it is from this cluster's history: it may be a clone's, or abandoned by a restore"
}

func (p *Past) load(ctx context.Context, d *database) (err error) {
	if d.file == nil {
		if err := p.unpackAndVerify(ctx, d); err != nil {
			return err
		}
	}
	if d.file.IsRedacted() && !p.takesRedacted() {
		return etcdstore.ErrRedacted
	}
	if d.oldest, err = d.file.Oldest(ctx); err != nil {
		return err
	}
	if d.newest, err = d.file.Position(ctx); err != nil || d.admitted {
		return err
	}
	status, err := d.file.Status(ctx)
	if err != nil {
		return err
	}
	p.onKine = p.onKine || status.Kine
	if d.lastRenewal, err = lastRenewalIn(ctx, d.file); err != nil {
		return err
	}
	err = p.judgeDatabase(ctx, d)
	d.admitted = err == nil
	return err
}

func (p *Past) unpackAndVerify(ctx context.Context, d *database) (err error) {
	if d.unpacked == nil {
		if d.unpacked, err = unpack.Find(ctx, d.path, p.options.Unpack); err != nil {
			return err
		}
	}
	d.unpacked.WillVerify = true
	if d.file, err = d.unpacked.Open(ctx); err != nil {
		return err
	}
	return d.file.Verify(ctx)
}

func lastRenewalIn(ctx context.Context, file *etcdstore.File) (revision int64, _ error) {
	view, err := file.View(ctx, 0)
	if err != nil {
		return 0, err
	}
	err = view.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		if isLeaderLease(kv.Key) {
			revision = max(revision, kv.ModRevision)
		}
		return nil
	})
	return cmp.Or(revision, view.Revision()), err
}
