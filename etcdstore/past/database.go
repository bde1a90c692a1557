package past

import (
	"context"
	"errors"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/internal/walfile"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
)

// database is a backup, or a member's own database. It can be viewed at every revision from oldest to newest.
type database struct {
	path     string
	modified time.Time
	// named is a file that was given by itself. Only those are searched for a WAL.
	named, member, bare bool
	// mayBeOther is a packed file in a folder, which need not be a backup at all.
	mayBeOther bool
	// running means that its member has it locked.
	running, leftOut bool

	// oldest is 0 until the file has been looked into.
	oldest int64
	newest etcdstore.Position
	// admitted means that it is sound and agrees with the head, and used that an answer may rest on it.
	admitted, used bool
	// began is the time of its oldest revision, once sampled is set.
	began   time.Time
	sampled bool

	unpacked *unpack.Database
	file     *etcdstore.File
}

func (d *database) origin() Origin { return Origin{Kind: Backup, Path: d.path} }

func (d *database) release() (err error) {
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
	if _, ofHead := errors.AsType[headError](cause); ofHead || ctx.Err() != nil {
		return cause
	}
	d.leftOut, d.running = true, errors.Is(cause, etcdstore.ErrInUse)
	if quiet := (d.running && d.member) || (d.mayBeOther && errors.Is(cause, etcdstore.ErrNotSnapshot)); !quiet {
		p.note(Note{Path: d.path, Text: strings.TrimPrefix(cause.Error(), d.path+": "), LeftOut: true})
	}
	return nil
}

// unpackNamed unpacks the files that were given by themselves, as any of them may hold a WAL.
func (p *Past) unpackNamed(ctx context.Context) error {
	for _, d := range p.databases {
		if !d.named || d.bare || d.leftOut || d.unpacked != nil {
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
		if d == l.archive || d.path == filepath.Join(filepath.Dir(l.path), "snap", "db") {
			return d
		}
	}
	return nil
}

// outline looks into every database for which that is cheap, and into those that were given by themselves.
func (p *Past) outline(ctx context.Context) error {
	if _, err := p.findHead(ctx); err != nil {
		return err
	}
	if err := p.unpackNamed(ctx); err != nil {
		return err
	}
	var witness *witness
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
		if err == nil && witness == nil {
			witness, err = p.head.witness(ctx, unbounded)
		}
		if err == nil {
			err = witness.checkOutline(outline)
		}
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
	if d.leftOut || d.file != nil {
		return !d.leftOut, nil
	}
	if err := p.load(ctx, d); err != nil {
		if d.file != nil {
			err, d.file = errors.Join(err, d.file.Close()), nil
		}
		return false, p.leaveOut(ctx, d, err)
	}
	return true, nil
}

// use is open for a database that must stay open.
func (p *Past) use(ctx context.Context, d *database) (usable bool, err error) {
	usable, err = p.open(ctx, d)
	d.used = usable
	return usable, err
}

func (p *Past) load(ctx context.Context, d *database) (err error) {
	if d.unpacked == nil {
		if d.unpacked, err = unpack.Find(ctx, d.path, p.options.Unpack); err != nil {
			return err
		}
	}
	if d.unpacked.Kine {
		d.file, err = d.unpacked.Open(ctx)
	} else {
		d.file, err = etcdstore.OpenWith(ctx, d.unpacked.Path, etcdstore.OpenOptions{Name: d.unpacked.Name, WillVerify: true})
	}
	if err != nil {
		return err
	}
	if err := d.file.Verify(ctx); err != nil {
		return err
	}
	if d.oldest, err = d.file.Oldest(ctx); err != nil {
		return err
	}
	if d.newest, err = d.file.Position(ctx); err != nil || d.admitted {
		return err
	}
	err = p.checkDatabase(ctx, d)
	d.admitted = err == nil
	return err
}

// bisect looks into as few databases as it takes to find where later turns true. known says whether later can be
// asked of one, and learn makes that so. Files are taken in the order of their times; if that proves wrong, all are looked into.
func (p *Past) bisect(ctx context.Context, known, later func(*database) bool, learn func(*database) error) error {
	if err := p.outline(ctx); err != nil {
		return err
	}
	for first := true; ; first = false {
		low, high := -1, len(p.databases)
		for i, d := range p.databases {
			if !d.admitted || d.leftOut || !known(d) {
				continue
			}
			if later(d) {
				high = min(high, i)
			} else {
				low = i
			}
		}
		var unknown []*database
		for i, d := range p.databases {
			if !d.leftOut && !known(d) && (p.disordered || low > high || (low < i && i < high)) {
				unknown = append(unknown, d)
			}
		}
		if len(unknown) == 0 {
			return nil
		}
		next := unknown[len(unknown)/2]
		if first && high == len(p.databases) {
			next = unknown[len(unknown)-1] // most questions are about the last few hours
		}
		if err := errors.Join(p.releaseUnused(), learn(next)); err != nil {
			return err
		}
	}
}

// releaseUnused frees the room of the copies that were unpacked only to see what they cover.
func (p *Past) releaseUnused() (err error) {
	for _, d := range p.databases {
		if !d.used && !d.named {
			err = errors.Join(err, d.release())
		}
	}
	return err
}

// closest finds where later turns true among the databases, and opens the best of those that qualify, or gives nil.
func (p *Past) closest(ctx context.Context, later, qualifies func(*database) bool, better func(a, b *database) bool) (*database, error) {
	for {
		err := p.bisect(ctx, func(d *database) bool { return d.oldest != 0 }, later, func(d *database) error {
			_, err := p.open(ctx, d)
			return err
		})
		var best *database
		for _, d := range p.databases {
			if d.oldest != 0 && !d.leftOut && qualifies(d) && (best == nil || better(d, best)) {
				best = d
			}
		}
		if err != nil || best == nil {
			return nil, err
		}
		if usable, err := p.use(ctx, best); usable || err != nil {
			return best, err
		}
	}
}

func newer(a, b *database) bool { return a.newest.Revision > b.newest.Revision }

// backupBefore is the database that covers a revision, or else the last one before it.
func (p *Past) backupBefore(ctx context.Context, revision int64) (*database, error) {
	return p.closest(ctx, func(d *database) bool { return d.oldest > revision }, func(d *database) bool { return d.oldest <= revision }, newer)
}

// backupAfter is the first database that begins after a revision, if that is before limit.
func (p *Past) backupAfter(ctx context.Context, revision, limit int64) (*database, error) {
	later := func(d *database) bool { return d.oldest > revision }
	return p.closest(ctx, later, func(d *database) bool { return later(d) && d.oldest < limit }, func(a, b *database) bool { return a.oldest < b.oldest })
}

// lastBackup is the newest database, if it is ahead of a revision.
func (p *Past) lastBackup(ctx context.Context, revision int64) (*database, error) {
	return p.closest(ctx, func(*database) bool { return false }, func(d *database) bool { return d.newest.Revision > revision }, newer)
}
