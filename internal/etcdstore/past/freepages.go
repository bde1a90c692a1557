package past

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
)

// freePages are the free pages of one database.
type freePages struct {
	// FreePages is nil if they could not be read.
	*etcdstore.FreePages
	// bare is the file that was searched.
	bare string
	used bool
}

// searchFreePages is the last resort. It looks in the members' databases, in the head if that is a file, and in the backups that are named or open.
func (p *Past) searchFreePages(ctx context.Context, s *search) error {
	look := func(name string, of *lineage, bare func() (string, error)) error {
		free := p.freePages[name]
		if free == nil {
			free = &freePages{}
			var err error
			if free.bare, err = bare(); err == nil {
				free.FreePages, err = etcdstore.OpenFreePages(ctx, free.bare)
			}
			if ctx.Err() != nil {
				return ctx.Err()
			} else if p.freePages[name] = free; err != nil {
				p.note(Note{Path: name, Text: "its free pages cannot be searched: " + err.Error()})
			} else {
				p.closers = append(p.closers, free.FreePages)
			}
		}
		if free.FreePages == nil || (s.best != nil && s.best.Certainty == Exact) {
			return nil
		}
		kv, intact := free.Last(s.key, s.revision)
		if kv == nil || (p.takesOnlyProved() && !of.covers(kv.ModRevision)) {
			return nil
		}
		// A copy that is no newer than the best so far says nothing new.
		if s.best == nil || kv.ModRevision > s.best.ModRevision {
			s.offer(*kv, provenance{origin: Origin{Kind: FreePages, Path: name}, lineage: of}, kv.ModRevision, intact)
			free.used = true
		}
		return nil
	}
	var err error
	if file, ok := p.options.Head.(interface{ Path() string }); ok && file.Path() != "" {
		err = look("etcd's database", p.head.lineage, func() (string, error) { return file.Path(), nil })
	}
	for _, d := range p.databases {
		// A snapshot that was saved to keep the free pages is newer than anything else that is asked of the record.
		if err == nil && d.named {
			_, err = p.use(ctx, d)
		}
		switch ownLogUsed := slices.ContainsFunc(p.logs, func(l *logFolder) bool { return l.used && p.memberOf(l) == d }); {
		case err != nil:
		case d.running && ownLogUsed:
			err = look(d.path, p.logOf(d).lineage, func() (string, error) { return p.privateCopy(ctx, d.path) })
		case d.leftOut:
		case d.bare && ownLogUsed:
			err = look(d.path, p.logOf(d).lineage, func() (string, error) { return d.path, nil })
		case ownLogUsed && d.file == nil && unpack.IsSealed(d.path):
			err = look(d.path, p.logOf(d).lineage, func() (string, error) { return p.privateCopy(ctx, d.path) })
		case d.bare && d.used:
			err = look(d.path, d.lineage, func() (string, error) { return d.path, nil })
		case d.used && d.file.Path() != "":
			err = look(d.path, d.lineage, func() (string, error) { return d.file.Path(), nil })
		}
	}
	return err
}

// privateCopy copies a database that is sealed, or that its member is writing to, so that what is found in it stays as it is.
func (p *Past) privateCopy(ctx context.Context, path string) (_ string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	copied, err := unpack.Find(ctx, "-", unpack.Options{Stdin: file, Limit: p.options.Unpack.Limit, Identities: p.options.Unpack.Identities})
	if err != nil {
		return "", err
	}
	p.closers = append(p.closers, copied)
	return copied.Path, nil
}
