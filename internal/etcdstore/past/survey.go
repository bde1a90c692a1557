package past

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

const (
	// maxDepth reaches server/db/etcd/member/wal from the top of k3s's folder.
	maxDepth = 6
	// maxFiles ends the search of a folder that was named by mistake, such as /.
	maxFiles = 50_000
)

var (
	// unfinished are files that are still being written, and snapshots that a member has not yet applied.
	unfinished = regexp.MustCompile(`(\.partial|\.part|\.tmp|\.snap\.db|/db\.tmp\..*)$`)
	// namedLikeBackup are worth a note if their content is of no known kind.
	namedLikeBackup = regexp.MustCompile(`\.(db|xz|lz4|gpg)$`)
	digits          = regexp.MustCompile(`[0-9]+`)
)

// surveyor finds databases, WAL files, archives and deltas, by their names and first bytes.
type surveyor struct {
	*Past
	ctx context.Context
	// seen has real paths, so that what is reached twice counts once.
	seen  map[string]bool
	found int
	// root is the path that is being searched.
	root string
}

func (p *Past) survey(ctx context.Context) error {
	s := &surveyor{Past: p, ctx: ctx, seen: map[string]bool{}}
	for _, path := range p.options.From {
		before := s.found
		if path == "-" {
			p.databases = append(p.databases, &database{path: path, named: true, lineage: &lineage{}})
		} else if err := s.search(path, true); err != nil {
			return err
		} else if s.found == before {
			return fmt.Errorf("%s holds no backup and no WAL, and is no archive", path)
		}
	}
	for _, path := range p.options.Found {
		if err := s.skipUnreadable(path, s.search(path, false)); err != nil {
			return err
		}
	}
	slices.SortStableFunc(p.databases, func(a, b *database) int { return cmp.Or(a.modified.Compare(b.modified), cmp.Compare(a.path, b.path)) })
	p.disordered = !namesAgreeWithTimes(p.databases)
	slices.SortStableFunc(p.deltas, func(a, b *delta) int { return cmp.Compare(a.until, b.until) })
	return nil
}

// namesAgreeWithTimes takes databases in the order of their modification times. It reports whether
// those whose names differ only in their numbers are also in the order of those numbers.
func namesAgreeWithTimes(databases []*database) bool {
	last := map[string]string{}
	for _, d := range databases {
		pattern := digits.ReplaceAllString(d.path, "0")
		if cmp.Or(cmp.Compare(len(d.path), len(last[pattern])), cmp.Compare(d.path, last[pattern])) < 0 {
			return false
		}
		last[pattern] = d.path
	}
	return true
}

// skipUnreadable turns an error about one file into a note, and returns any other.
func (s *surveyor) skipUnreadable(path string, err error) error {
	failure, ofOneFile := errors.AsType[*fs.PathError](err)
	if !ofOneFile {
		return err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		s.note(Note{Path: path, Text: failure.Err.Error(), LeftOut: true})
	}
	return nil
}

// search looks at a path that was named, or else discovered.
func (s *surveyor) search(path string, named bool) (err error) {
	s.root = path
	known := len(s.databases)
	switch {
	case place.IsRemote(path):
		err = s.visitRemote(path, named)
	case named:
		err = cmp.Or(place.Check(path), s.visit(path, 0))
	default:
		err = s.visit(path, 1)
	}
	for _, d := range s.databases[known:] {
		d.foundIn = path
	}
	return err
}

func (s *surveyor) visit(path string, depth int) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		if resolved, _ = filepath.Abs(resolved); s.seen[resolved] {
			s.found++
			return nil
		}
		s.seen[resolved] = true
	}
	switch at, isArchive := archive.Locate(path); {
	case isArchive && info.IsDir():
		return s.addArchive(at)
	case len(s.seen) > maxFiles:
		return fmt.Errorf("the search for backups stopped after %d files, at %s: name the folder that directly holds them", maxFiles, path)
	case !info.IsDir():
		return s.addFile(path, info, depth == 0)
	case depth > maxDepth:
		return nil
	}
	entries, err := os.ReadDir(path)
	for i := 0; err == nil && i < len(entries); i++ {
		inside := filepath.Join(path, entries[i].Name())
		err = cmp.Or(s.skipUnreadable(inside, s.visit(inside, depth+1)), s.ctx.Err())
	}
	return err
}

func (s *surveyor) addFile(path string, info fs.FileInfo, named bool) error {
	if !named && (!info.Mode().IsRegular() || unfinished.MatchString(path) || unpack.IsBesideBackups(s.root, path)) {
		return nil
	}
	if _, isWAL := walfile.Sequence(info.Name()); isWAL {
		s.found++
		s.addWALFile(filepath.Dir(path), walfile.File{Name: info.Name(), Path: path}).noteFile(info.Size(), info.ModTime())
		return nil
	}
	if d := deltaNamed(path); d != nil {
		s.found, s.deltas = s.found+1, append(s.deltas, d)
		return nil
	}
	d := &database{path: path, modified: info.ModTime(), named: named, member: isMemberDatabase(path), lineage: &lineage{}}
	if info.Mode().IsRegular() {
		kind, err := unpack.KindOf(path)
		if err != nil || (kind == unpack.Other && !named && !d.member && !namedLikeBackup.MatchString(path)) {
			return err
		}
		d.bare, d.mayBeOther = kind == unpack.Bare, kind == unpack.Packed && !named
	}
	s.found, s.databases = s.found+1, append(s.databases, d)
	return nil
}

func isMemberDatabase(path string) bool {
	return filepath.Base(path) == "db" && filepath.Base(filepath.Dir(path)) == "snap"
}

func (p *Past) addWALFile(dir string, file walfile.File) *logFolder {
	i := slices.IndexFunc(p.logs, func(l *logFolder) bool { return l.path == dir })
	if i < 0 {
		i, p.logs = len(p.logs), append(p.logs, &logFolder{path: dir})
	}
	p.logs[i].files = append(p.logs[i].files, file)
	return p.logs[i]
}
