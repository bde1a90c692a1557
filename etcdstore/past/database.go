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
	if isHeadFailure(ctx, cause) {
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

// outline finds the revisions that each bare database covers, which is cheap, and opens the packed files that were named.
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
	d.unpacked.WillVerify = true
	if d.file, err = d.unpacked.Open(ctx); err != nil {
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
